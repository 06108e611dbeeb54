package onnximport.vespa;

import ai.vespa.modelintegration.evaluator.OnnxEvaluator;
import ai.vespa.modelintegration.evaluator.OnnxEvaluatorOptions;
import ai.vespa.modelintegration.evaluator.OnnxRuntime;
import com.yahoo.language.process.InvalidInputException;
import com.yahoo.language.process.TimeoutException;
import com.yahoo.tensor.Tensor;
import com.yahoo.tensor.TensorType;
import java.time.Duration;
import java.util.Map;
import java.util.logging.Logger;
import java.util.stream.Collectors;

/** Evaluates a model on the engine, or on the built-in runtime if the engine rejects it. */
final class Evaluator implements OnnxEvaluator {
  private static final Logger LOG = Logger.getLogger(Evaluator.class.getName());

  private final String path;
  private final OnnxEvaluatorOptions options;
  private final OnnxRuntime builtInRuntime;
  private final Metrics metrics;
  private final NativeModel model; // Null if the engine rejected it while loading.
  private volatile OnnxEvaluator fallback; // Null until it is required.
  private boolean isClosed = false;

  Evaluator(
      String path,
      OnnxEvaluatorOptions options,
      RuntimeConfig config,
      OnnxRuntime builtInRuntime,
      Metrics metrics) {
    this.path = path;
    this.options = options;
    this.builtInRuntime = builtInRuntime;
    this.metrics = metrics;
    this.model = loadModel(config);
  }

  private NativeModel loadModel(RuntimeConfig config) {
    // By default an embedder requests GPU 0 without requiring it.
    if (options.gpuDeviceRequired()) {
      openFallback(path + " requires a GPU");
      return null;
    }
    // For ONNX Runtime, 0 threads means all processors.
    int threads =
        options.intraOpThreads() > 0
            ? options.intraOpThreads()
            : Runtime.getRuntime().availableProcessors();
    try {
      return new NativeModel(
          new NativeEngine.Settings(path, config.precision().name(), threads, config.limits()));
    } catch (EngineException e) {
      if (e.isInvalidOption()) throw new IllegalArgumentException(e.getMessage());
      openFallback(e.getMessage());
      return null;
    }
  }

  private synchronized OnnxEvaluator openFallback(String reason) {
    if (isClosed) throw new IllegalStateException("the model is closed");
    if (fallback == null) {
      fallback = builtInRuntime.evaluatorOf(path, options);
      String line = reason.strip().replace("\n", "; ");
      LOG.warning("onnx-import falls back to the built-in runtime: " + line);
    }
    return fallback;
  }

  @Override
  public Tensor evaluate(Map<String, Tensor> inputs, String output, Duration timeout) {
    Tensor tensor = evaluate(inputs, timeout).get(NativeModel.toIdentifier(output));
    if (tensor == null) {
      throw new IllegalArgumentException(
          "unknown output " + output + ": expected one of " + getOutputs().keySet());
    }
    return tensor;
  }

  /** A running call cannot be interrupted, so the timeout is checked before and after it. */
  @Override
  public Map<String, Tensor> evaluate(Map<String, Tensor> inputs, Duration timeout) {
    long startNanos = System.nanoTime();
    try {
      checkTimeout(startNanos, timeout);
      Map<String, Tensor> outputs = run(inputs, timeout);
      checkTimeout(startNanos, timeout);
      return outputs;
    } catch (RuntimeException e) {
      metrics.recordError();
      throw e;
    } finally {
      metrics.recordCall(startNanos);
    }
  }

  private Map<String, Tensor> run(Map<String, Tensor> inputs, Duration timeout) {
    if (model == null) return runFallback(fallback, inputs, timeout);
    try {
      return model.run(inputs);
    } catch (EngineException e) {
      if (e.isInvalidInput()) throw new InvalidInputException(e.getMessage());
      if (!e.isUnsupported()) throw e;
      // Only this shape was rejected, so later calls try the engine again.
      return runFallback(openFallback(e.getMessage()), inputs, timeout);
    }
  }

  private Map<String, Tensor> runFallback(
      OnnxEvaluator evaluator, Map<String, Tensor> inputs, Duration timeout) {
    metrics.recordFallback();
    return evaluator.evaluate(inputs, timeout);
  }

  private void checkTimeout(long startNanos, Duration timeout) {
    if (timeout == null) return;
    if (Duration.ofNanos(System.nanoTime() - startNanos).compareTo(timeout) >= 0) {
      throw new TimeoutException(
          "the evaluation of " + path + " exceeded its timeout of " + timeout.toMillis() + " ms");
    }
  }

  @Override
  public Map<String, IdAndType> getInputs() {
    return model == null ? fallback.getInputs() : model.getInputs();
  }

  @Override
  public Map<String, IdAndType> getOutputs() {
    return model == null ? fallback.getOutputs() : model.getOutputs();
  }

  @Override
  public Map<String, TensorType> getInputInfo() {
    return mapTypesByIdentifier(getInputs());
  }

  @Override
  public Map<String, TensorType> getOutputInfo() {
    return mapTypesByIdentifier(getOutputs());
  }

  private static Map<String, TensorType> mapTypesByIdentifier(Map<String, IdAndType> tensors) {
    return tensors.values().stream().collect(Collectors.toMap(IdAndType::id, IdAndType::type));
  }

  @Override
  public synchronized void close() {
    if (isClosed) return;
    isClosed = true;
    if (model != null) model.close();
    if (fallback != null) fallback.close();
  }
}
