package onnximport.vespa;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;

/** The JNI library. Its methods throw {@link EngineException}, and require a live handle. */
final class NativeEngine {
  /** An input or output as the model declares it. A dynamic size is -1. */
  record TensorInfo(String name, int elementType, long[] shape) {}

  /** {@code cells} is a {@code float[]} or a {@code double[]}. */
  record Output(long[] shape, Object cells) {}

  record Settings(String path, String precision, int threads, Map<String, Long> limits) {
    private String[] getLimitNames() {
      return limits.keySet().toArray(String[]::new);
    }

    private long[] getLimitValues() {
      return limits.values().stream().mapToLong(Long::longValue).toArray();
    }
  }

  private static boolean isLoaded = false;

  private NativeEngine() {}

  static NativeHandle loadModel(Settings settings) {
    loadLibrary();
    long address =
        loadModel(
            settings.path(),
            settings.precision(),
            settings.threads(),
            settings.getLimitNames(),
            settings.getLimitValues());
    return new NativeHandle(address, NativeEngine::freeModel);
  }

  static NativeHandle loadReranker(
      Settings settings, Map<String, String> inputs, String output, int outputIndex) {
    loadLibrary();
    long address =
        loadReranker(
            settings.path(),
            settings.precision(),
            settings.threads(),
            settings.getLimitNames(),
            settings.getLimitValues(),
            inputs.keySet().toArray(String[]::new),
            inputs.values().toArray(String[]::new),
            output,
            outputIndex);
    return new NativeHandle(address, NativeEngine::freeReranker);
  }

  /**
   * Loads the library from a unique temporary file. The JVM binds a path to one class loader, and
   * two versions of the bundle coexist during a redeployment.
   */
  private static synchronized void loadLibrary() {
    if (isLoaded) return;
    String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
    String resource = "/native/" + platform + "/libonnx_import_jni.so";
    try (InputStream library = NativeEngine.class.getResourceAsStream(resource)) {
      if (library == null) {
        throw new EngineException(
            "onnx-import.jar has no library for " + platform + "; run scripts/build-vespa there");
      }
      Path directory = Files.createTempDirectory("onnx-import");
      Path file = directory.resolve("libonnx_import_jni.so");
      try {
        Files.copy(library, file);
        System.load(file.toAbsolutePath().toString());
      } finally {
        Files.deleteIfExists(file);
        Files.delete(directory);
      }
    } catch (IOException | UnsatisfiedLinkError e) {
      throw new EngineException("cannot load the library of onnx-import.jar: " + e);
    }
    isLoaded = true;
  }

  static native TensorInfo[] getTensorInfos(long model, boolean ofOutputs);

  /** {@code values} has one tensor for each input, from a {@link ValueWriter}. */
  static native Output[] run(long model, byte[] values, int byteCount);

  static native Source[] getSources(long reranker);

  /**
   * {@code values} has each query source, and then each other source for each of {@code hitCount}
   * hits. Updates {@code relevances}, which has those hits first, and is in descending order.
   */
  static native void rerank(
      long reranker, byte[] values, int byteCount, int hitCount, double[] relevances);

  private static native long loadModel(
      String path, String precision, int threads, String[] limitNames, long[] limitValues);

  private static native long loadReranker(
      String path,
      String precision,
      int threads,
      String[] limitNames,
      long[] limitValues,
      String[] inputNames,
      String[] inputExpressions,
      String output,
      int outputIndex);

  private static native void freeModel(long model);

  private static native void freeReranker(long reranker);
}
