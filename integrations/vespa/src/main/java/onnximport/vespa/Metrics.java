package onnximport.vespa;

import com.yahoo.component.ComponentId;
import com.yahoo.jdisc.Metric;
import java.util.Map;

/** The metrics of one component. */
final class Metrics {
  private final Metric metric;
  private final Metric.Context context;

  Metrics(Metric metric, ComponentId component) {
    this.metric = metric;
    this.context = metric.createContext(Map.of("component", component.getName()));
  }

  /** {@code startNanos} is the value of {@link System#nanoTime} at the start of the call. */
  void recordCall(long startNanos) {
    metric.add("onnx_import.calls", 1, context);
    metric.set("onnx_import.latency", (System.nanoTime() - startNanos) / 1e6, context);
  }

  void recordError() {
    metric.add("onnx_import.errors", 1, context);
  }

  void recordFallback() {
    metric.add("onnx_import.fallbacks", 1, context);
  }
}
