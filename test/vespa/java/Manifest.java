import com.fasterxml.jackson.databind.JsonNode;
import com.yahoo.searchlib.rankingexpression.RankingExpression;
import com.yahoo.searchlib.rankingexpression.Reference;
import com.yahoo.searchlib.rankingexpression.evaluation.Context;
import com.yahoo.searchlib.rankingexpression.evaluation.DoubleValue;
import com.yahoo.searchlib.rankingexpression.evaluation.TensorValue;
import com.yahoo.searchlib.rankingexpression.evaluation.Value;
import com.yahoo.searchlib.rankingexpression.parser.ParseException;
import com.yahoo.searchlib.rankingexpression.rule.Arguments;
import com.yahoo.tensor.Tensor;
import com.yahoo.tensor.TensorType;
import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Function;

/** Evaluates a manifest's functions with Vespa's Java engine, without simplifying them. */
final class Manifest implements Scorer {
  private final Map<String, TensorType> inputs = new HashMap<>();
  private final Map<String, Value> constants = new HashMap<>();
  private final Map<String, RankingExpression> functions = new HashMap<>();
  private final Map<String, TensorType> declaredTypes = new HashMap<>();

  /** Constant file paths are resolved against {@code directory}. */
  Manifest(JsonNode json, Path directory) throws IOException {
    for (JsonNode input : json.path("inputs")) {
      inputs.put(getString(input, "feature"), Tensors.parseType(getString(input, "type")));
    }
    for (JsonNode constant : json.path("constants")) {
      Path file = directory.resolve(getString(constant, "file"));
      Tensor tensor = Tensors.fromFile(Tensors.parseType(getString(constant, "type")), file);
      constants.put(getString(constant, "feature"), toFrozenValue(tensor));
    }
    for (JsonNode function : json.path("functions")) {
      String name = getString(function, "name");
      if (function.has("type")) {
        declaredTypes.put(name, Tensors.parseType(getString(function, "type")));
      }
      try {
        functions.put(name, new RankingExpression(name, getString(function, "expression")));
      } catch (ParseException e) {
        throw new IllegalArgumentException("Cannot parse " + name, e);
      }
    }
  }

  @Override
  public Function<String, Tensor> bindDocument(JsonNode document) {
    FeatureContext features = new FeatureContext(document);
    return name -> features.get(name).asTensor();
  }

  private static String getString(JsonNode object, String key) {
    return object.required(key).asText();
  }

  /** The engine mutates a value in place unless it is frozen. */
  private static Value toFrozenValue(Tensor tensor) {
    boolean scalar = tensor.type().rank() == 0;
    return (scalar ? new DoubleValue(tensor.asDouble()) : new TensorValue(tensor)).freeze();
  }

  /** Computes one document's features lazily and caches them. Throws for an unknown name. */
  private final class FeatureContext extends Context {
    private static final String CALL_PREFIX = "rankingExpression(";

    private final JsonNode document;
    private final Map<String, Value> values = new HashMap<>(constants);

    FeatureContext(JsonNode document) {
      this.document = document;
    }

    @Override
    public Value get(String name) {
      if (name.startsWith(CALL_PREFIX)) {
        return get(name.substring(CALL_PREFIX.length(), name.length() - 1));
      }
      Value value = values.get(name);
      if (value == null) {
        value = computeFeature(name);
        values.put(name, value);
      }
      return value;
    }

    @Override
    public Value get(String name, Arguments arguments, String output) {
      return get(new Reference(name, arguments, output).toString());
    }

    @Override
    public TensorType getType(String name) {
      return get(name).type();
    }

    @Override
    public TensorType getType(Reference reference) {
      return getType(reference.toString());
    }

    @Override
    public String resolveBinding(String name) {
      return null; // Emitted functions have no parameters.
    }

    private Value computeFeature(String name) {
      if (inputs.containsKey(name)) {
        return toFrozenValue(Tensors.fromJson(inputs.get(name), document.required(name)));
      }
      if (!functions.containsKey(name)) {
        throw new IllegalArgumentException("Unknown feature " + name);
      }
      Tensor result = functions.get(name).evaluate(this).asTensor();
      TensorType declared = declaredTypes.getOrDefault(name, result.type());
      if (!declared.equals(result.type())) {
        throw new IllegalArgumentException(
            "%s: expected type %s, got %s".formatted(name, declared, result.type()));
      }
      return toFrozenValue(result);
    }
  }
}
