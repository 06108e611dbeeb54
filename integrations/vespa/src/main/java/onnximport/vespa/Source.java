package onnximport.vespa;

import com.yahoo.data.access.Inspectable;
import com.yahoo.data.access.Inspector;
import com.yahoo.data.access.Type;
import com.yahoo.search.Query;
import com.yahoo.search.result.FeatureData;
import com.yahoo.search.result.Hit;
import com.yahoo.tensor.Tensor;

/**
 * A value that the reranker reads from the query or from a hit. The write methods throw {@link
 * IllegalArgumentException} if it is missing or is not numeric.
 */
record Source(Kind kind, String name) {
  enum Kind {
    QUERY,
    MATCH_FEATURE,
    SUMMARY_FIELD
  }

  /** For the JNI library. */
  Source(int kindOrdinal, String name) {
    this(Kind.values()[kindOrdinal], name);
  }

  void writeQueryInput(Query query, ValueWriter writer) {
    String feature = "query(" + name + ")";
    var ranking = query.getRanking();
    writer.writeTensor(
        ranking
            .getFeatures()
            .getTensor(feature)
            .or(() -> ranking.getProperties().getAsTensor(name))
            .orElseThrow(
                () ->
                    new IllegalArgumentException(
                        feature + " is missing; set input." + feature + " in the query")));
  }

  /** {@code encoded} is {@code features.inspect()}. Either may be null. */
  void writeMatchFeature(FeatureData features, Inspector encoded, ValueWriter writer) {
    // The encoded value is copied, which avoids building a Tensor for each hit.
    Inspector value = encoded == null ? null : encoded.field(name);
    Type type = value == null ? Type.EMPTY : value.type();
    if (type == Type.DOUBLE) {
      writer.writeNumber(value.asDouble());
    } else if (type == Type.DATA) {
      writer.writeEncodedTensor(value.asData());
    } else {
      Tensor tensor = features == null ? null : features.getTensor(name);
      if (tensor == null) {
        throw new IllegalArgumentException(
            "match feature " + name + " is missing; list it in the rank profile's match-features");
      }
      writer.writeTensor(tensor);
    }
  }

  void writeSummaryField(Hit hit, ValueWriter writer) {
    Object value = hit.getField(name);
    if (value instanceof Tensor tensor) {
      writer.writeTensor(tensor);
    } else if (value instanceof Number number) {
      writer.writeNumber(number.doubleValue());
    } else if (value instanceof Boolean flag) {
      writer.writeNumber(flag ? 1 : 0);
    } else if (value instanceof Inspectable data && isNumericArray(data.inspect())) {
      writer.writeArray(data.inspect());
    } else if (value == null) {
      throw new IllegalArgumentException(
          "summary field " + name + " is missing from the document or from <summaryClass>");
    } else {
      throw new IllegalArgumentException(
          "summary field " + name + " is not a number, a tensor or an array of numbers");
    }
  }

  private static boolean isNumericArray(Inspector value) {
    if (value.type() != Type.ARRAY) return false;
    Type entryType = value.entryCount() == 0 ? Type.LONG : value.entry(0).type();
    return entryType == Type.LONG || entryType == Type.DOUBLE;
  }
}
