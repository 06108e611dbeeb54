import com.yahoo.application.Networking;
import com.yahoo.application.container.JDisc;
import java.io.IOException;
import java.nio.file.Path;

/** Runs the container of an application package, without OSGi, until standard input is closed. */
final class ContainerMain {
  static void main(String[] arguments) throws IOException {
    try {
      JDisc.fromPath(Path.of(arguments[0]), Networking.enable);
      System.in.readAllBytes();
    } catch (RuntimeException e) {
      e.printStackTrace();
    } finally {
      Runtime.getRuntime().halt(0); // Does not wait for the container's threads.
    }
  }
}
