package onnximport.test;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.yahoo.data.access.helpers.MatchFeatureData;
import com.yahoo.data.access.simple.Value;
import com.yahoo.search.result.FeatureData;
import com.yahoo.search.result.Hit;
import com.yahoo.search.result.StructuredData;
import com.yahoo.tensor.Tensor;
import com.yahoo.tensor.serialization.TypedBinaryFormat;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.List;

/**
 * Builds hits as a content node returns them, from {"id", "relevance", "features", "fields"}. A
 * string that starts with "tensor" is a tensor literal.
 */
public final class Fixtures {
  public static final ObjectMapper JSON = new ObjectMapper();

  private Fixtures() {}

  public static JsonNode parseJson(String text) {
    try {
      return JSON.readTree(text);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  public static Hit createHit(JsonNode description) {
    var hit = new Hit(description.get("id").asText(), description.get("relevance").asDouble());
    JsonNode features = description.get("features");
    if (features == null) return hit;
    List<String> names = new ArrayList<>();
    features.fieldNames().forEachRemaining(names::add);
    MatchFeatureData.HitValue values = new MatchFeatureData(names).addHit();
    for (int i = 0; i < names.size(); i++) {
      JsonNode value = features.get(names.get(i));
      if (value.isNumber()) {
        values.set(i, value.asDouble());
      } else {
        values.set(i, TypedBinaryFormat.encode(Tensor.from(value.asText())));
      }
    }
    hit.setField("matchfeatures", new FeatureData(values));
    return hit;
  }

  static Object createSummaryField(JsonNode value) {
    if (value.isNumber()) return value.numberValue();
    if (value.isBoolean()) return value.booleanValue();
    if (value.isArray()) {
      var array = new Value.ArrayValue();
      value.forEach(entry -> array.add(entry.asDouble()));
      return new StructuredData(array);
    }
    return value.asText().startsWith("tensor") ? Tensor.from(value.asText()) : value.asText();
  }
}
