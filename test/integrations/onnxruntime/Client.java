import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.stream.Stream;

/** A client of ONNX Runtime's Java API, with the arguments and the output format of client.cc. */
public class Client {
  private static final OrtEnvironment ENVIRONMENT = OrtEnvironment.getEnvironment();

  /** Scores a batch of two texts with null outputs, and with a preallocated one. */
  private static String scoreTexts(OrtSession session, int length) throws OrtException {
    long[][] ids = new long[2][length];
    for (int i = 0; i < 2 * length; i++) ids[i / length][i % length] = i * 7 % 40;
    try (var input = OnnxTensor.createTensor(ENVIRONMENT, ids);
        var pinned = OnnxTensor.createTensor(ENVIRONMENT, new float[2][1]);
        var all = session.run(Map.of("ids", input));
        var _ = session.run(Map.of("ids", input), Map.of("score", pinned))) {
      float[][][] hidden = (float[][][]) all.get(0).getValue();
      float[][] scores = (float[][]) all.get(1).getValue();
      return hidden[1][length - 1][7] + " " + scores[1][0] + " " + pinned.getFloatBuffer().get(0);
    }
  }

  public static void main(String[] arguments) throws Exception {
    try (var options = new OrtSession.SessionOptions();
        var threads = Executors.newFixedThreadPool(4)) {
      options.addCPU(false);
      options.enableProfiling(arguments[1]);
      try (var session = ENVIRONMENT.createSession(arguments[0], options)) {
        var calls =
            Stream.of(1, 5, 64, 129, 17, 300, 2, 33)
                .<Callable<String>>map(length -> () -> scoreTexts(session, length));
        for (var result : threads.invokeAll(calls.toList())) System.out.print(result.get() + " ");
        System.out.println("\n" + session.endProfiling());
      }
    }
  }
}
