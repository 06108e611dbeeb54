import com.fasterxml.jackson.databind.JsonNode;
import com.yahoo.tensor.Tensor;
import java.util.function.Function;

/** Named functions that Vespa can evaluate. */
interface Scorer {
  /** Returns an evaluator of functions by name, for a {@code document} of {feature: cells}. */
  Function<String, Tensor> bindDocument(JsonNode document);
}
