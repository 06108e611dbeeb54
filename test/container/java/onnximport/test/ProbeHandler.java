package onnximport.test;

import com.fasterxml.jackson.databind.JsonNode;
import com.yahoo.component.provider.ComponentRegistry;
import com.yahoo.container.jdisc.HttpRequest;
import com.yahoo.container.jdisc.HttpResponse;
import com.yahoo.container.jdisc.ThreadedHttpRequestHandler;
import com.yahoo.language.process.Embedder;
import com.yahoo.tensor.Tensor;
import com.yahoo.tensor.TensorType;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Executor;

/**
 * Answers {"embedder", "text", "type", "destination"} with the embedding's cells by address, and {}
 * with the metrics. An exception becomes {"error"}.
 */
public final class ProbeHandler extends ThreadedHttpRequestHandler {
  private final ComponentRegistry<Embedder> embedders;

  public ProbeHandler(Executor executor, ComponentRegistry<Embedder> embedders) {
    super(executor);
    this.embedders = embedders;
  }

  @Override
  public HttpResponse handle(HttpRequest request) {
    Object body = createBody(request);
    return new HttpResponse(200) {
      @Override
      public void render(OutputStream stream) throws IOException {
        stream.write(Fixtures.JSON.writeValueAsBytes(body));
      }
    };
  }

  private Object createBody(HttpRequest request) {
    try {
      JsonNode json = Fixtures.JSON.readTree(request.getData());
      return json.isEmpty() ? RecordedMetrics.SUMS : embed(json);
    } catch (IOException | RuntimeException e) {
      return Map.of("error", e.toString());
    }
  }

  private Map<String, Double> embed(JsonNode json) {
    Tensor tensor =
        embedders
            .getComponent(json.get("embedder").asText())
            .embed(
                json.get("text").asText(),
                new Embedder.Context(json.get("destination").asText()),
                TensorType.fromSpec(json.get("type").asText()));
    var cells = new TreeMap<String, Double>();
    tensor.cells().forEach((address, value) -> cells.put(address.toString(tensor.type()), value));
    return cells;
  }
}
