package onnximport.test;

import com.yahoo.container.jdisc.MetricConsumerFactory;
import com.yahoo.jdisc.Metric;
import com.yahoo.jdisc.application.MetricConsumer;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Sums each metric that has the dimension "component", under the key "COMPONENT METRIC". */
public final class RecordedMetrics implements MetricConsumerFactory, MetricConsumer, Metric {
  static final Map<String, Double> SUMS = new ConcurrentHashMap<>();

  private record Dimensions(Object component) implements Metric.Context {}

  @Override
  public MetricConsumer newInstance() {
    return this;
  }

  @Override
  public void set(String key, Number value, Metric.Context context) {
    add(key, value, context);
  }

  @Override
  public void add(String key, Number value, Metric.Context context) {
    if (context instanceof Dimensions dimensions && dimensions.component() != null) {
      SUMS.merge(dimensions.component() + " " + key, value.doubleValue(), Double::sum);
    }
  }

  @Override
  public Metric.Context createContext(Map<String, ?> properties) {
    return new Dimensions(properties == null ? null : properties.get("component"));
  }
}
