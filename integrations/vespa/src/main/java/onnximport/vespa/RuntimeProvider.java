package onnximport.vespa;

import ai.vespa.modelintegration.evaluator.OnnxRuntime;
import com.yahoo.component.ComponentId;
import com.yahoo.component.annotation.Inject;
import com.yahoo.container.di.componentgraph.Provider;
import com.yahoo.jdisc.Metric;

/** Runs the model of the embedder in which it is nested on onnx-import's engine. */
public final class RuntimeProvider implements Provider<OnnxRuntime> {
  private final OnnxRuntime runtime;

  @Inject
  public RuntimeProvider(ComponentId id, RuntimeConfig config, OnnxRuntime builtIn, Metric metric) {
    // The namespace of a nested component is its parent, the embedder.
    var metrics = new Metrics(metric, id.getNamespace() == null ? id : id.getNamespace());
    runtime = (path, options) -> new Evaluator(path, options, config, builtIn, metrics);
  }

  @Override
  public OnnxRuntime get() {
    return runtime;
  }

  /** The embedder closes its evaluator. */
  @Override
  public void deconstruct() {}
}
