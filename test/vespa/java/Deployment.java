import ai.vespa.rankingexpression.importer.vespa.VespaImporter;
import com.yahoo.config.FileReference;
import com.yahoo.config.application.api.ValidationId;
import com.yahoo.config.model.application.provider.FilesApplicationPackage;
import com.yahoo.config.model.application.provider.MockFileRegistry;
import com.yahoo.config.model.deploy.DeployState;
import com.yahoo.config.model.deploy.TestProperties;
import com.yahoo.io.IOUtils;
import com.yahoo.schema.derived.RankProfileList;
import com.yahoo.vespa.model.VespaModel;
import com.yahoo.vespa.model.application.validation.ConstantValidator;
import com.yahoo.vespa.model.application.validation.Validation;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.logging.Level;
import net.jpountz.lz4.LZ4FrameOutputStream;
import org.xml.sax.SAXException;

/**
 * Builds the config model of an application package, without starting any service. The config model
 * writes into the package, so it works on a temporary copy, which {@link #close} deletes.
 */
final class Deployment implements AutoCloseable {
  private final Path root = Files.createTempDirectory("vespa-application");
  private final List<String> warnings = new CopyOnWriteArrayList<>();
  private final VespaModel model;

  Deployment(Path application) throws IOException, SAXException {
    try {
      IOUtils.copyDirectory(application.toFile(), root.toFile());
      var files = FilesApplicationPackage.fromDir(root.toFile(), Map.of());
      checkFileExtensions(files);
      DeployState state =
          new DeployState.Builder()
              .applicationPackage(files)
              .fileRegistry(new LocalFileRegistry())
              .modelImporters(List.of(new VespaImporter()))
              .properties(new TestProperties())
              .deployLogger(this::log)
              .build();
      model = new VespaModel(state);
      // The full set of validators requires a Vespa installation, so only this one is run.
      new ConstantValidator().validate(new ValidationContext(state, model));
    } catch (IOException | SAXException | RuntimeException | Error e) {
      close();
      throw e;
    }
  }

  RankProfileList getStatelessModels() {
    return model.rankProfileList();
  }

  RankProfileList getRankProfiles(String schema) {
    return model.getSearchClusters().stream()
        .flatMap(cluster -> cluster.getDocumentDbs().stream())
        .filter(database -> database.getSchemaName().equals(schema))
        .findFirst()
        .orElseThrow(() -> new IllegalArgumentException("Unknown schema " + schema))
        .getDerivedConfiguration()
        .getRankProfileList();
  }

  List<String> getWarnings() {
    return warnings;
  }

  /** Returns the path that a file reference in the config points to. */
  Path resolveFile(FileReference reference) {
    return root.resolve(reference.value());
  }

  @Override
  public void close() {
    IOUtils.recursiveDeleteDir(root.toFile());
  }

  /** A self-hosted config server only warns about a misplaced file; a hosted one may reject it. */
  private void checkFileExtensions(FilesApplicationPackage files) {
    try {
      files.validateFileExtensions();
    } catch (IllegalArgumentException e) {
      warnings.add(e.getMessage());
    }
  }

  private void log(Level level, String message) {
    if (level.intValue() >= Level.WARNING.intValue()) warnings.add(message);
  }

  /** Throws on the first validation error. */
  private record ValidationContext(DeployState deployState, VespaModel model)
      implements Validation.Context {
    @Override
    public void illegal(String message, Throwable cause) {
      throw new IllegalArgumentException(message, cause);
    }

    @Override
    public void invalid(ValidationId id, String message) {
      illegal(message, null);
    }
  }

  /** Uses package-relative paths as file references, and stores generated files in the package. */
  private final class LocalFileRegistry extends MockFileRegistry {
    @Override
    public synchronized FileReference addFile(String path) {
      return super.addFile(path);
    }

    @Override
    public FileReference addBlob(String name, ByteBuffer blob) {
      try (OutputStream file = Files.newOutputStream(root.resolve(name));
          OutputStream out = name.endsWith(".lz4") ? new LZ4FrameOutputStream(file) : file) {
        Channels.newChannel(out).write(blob.duplicate());
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
      return addFile(name);
    }
  }
}
