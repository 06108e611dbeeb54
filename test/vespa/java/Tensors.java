import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.yahoo.io.GrowableByteBuffer;
import com.yahoo.searchlib.rankingexpression.evaluation.StringValue;
import com.yahoo.tensor.IndexedTensor;
import com.yahoo.tensor.Tensor;
import com.yahoo.tensor.TensorAddress;
import com.yahoo.tensor.TensorType;
import com.yahoo.tensor.serialization.JsonFormat;
import com.yahoo.tensor.serialization.TypedBinaryFormat;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import net.jpountz.lz4.LZ4FrameInputStream;

/** Reads and writes tensors. Cells are in row-major order, with dimensions sorted by name. */
final class Tensors {
  private Tensors() {}

  static TensorType parseType(String spec) {
    return spec.equals("double") ? TensorType.empty : TensorType.fromSpec(spec);
  }

  static String formatType(TensorType type) {
    return type.rank() == 0 ? "double" : type.toString();
  }

  /** Reads a list of cells. A mapped dimension, which must sort first, gets the labels 0, 1, ... */
  static Tensor fromJson(TensorType type, JsonNode cells) {
    if (type.hasMappedDimensions()) return readMixedTensor(type, cells);
    long size = 1;
    for (var dimension : type.dimensions()) size *= dimension.size().orElseThrow();
    if (cells.size() != size) {
      throw new IllegalArgumentException(
          "%s: expected %d cells, got %d".formatted(formatType(type), size, cells.size()));
    }
    var builder = (IndexedTensor.BoundBuilder) Tensor.Builder.of(type);
    for (int i = 0; i < size; i++) builder.cellByDirectIndex(i, parseCell(cells.get(i)));
    return builder.build();
  }

  private static Tensor readMixedTensor(TensorType type, JsonNode cells) {
    long width = type.dimensions().get(1).size().orElseThrow();
    var builder = Tensor.Builder.of(type);
    for (int i = 0; i < cells.size(); i++) {
      builder.cell(TensorAddress.of(i / width, i % width), parseCell(cells.get(i)));
    }
    return builder.build();
  }

  static ObjectNode toJson(Tensor tensor) {
    ObjectNode json = JsonNodeFactory.instance.objectNode().put("type", formatType(tensor.type()));
    var values = json.putArray("values");
    tensor.valueIterator().forEachRemaining(values::add);
    return json;
  }

  /** Reads a constant file: .json, .json.lz4 or .tbf. */
  static Tensor fromFile(TensorType type, Path file) throws IOException {
    byte[] bytes = readDecompressed(file);
    return file.toString().endsWith(".tbf")
        ? TypedBinaryFormat.decode(Optional.of(type), GrowableByteBuffer.wrap(bytes))
        : JsonFormat.decode(type, bytes);
  }

  static byte[] readDecompressed(Path file) throws IOException {
    try (InputStream in = Files.newInputStream(file)) {
      return (file.toString().endsWith(".lz4") ? new LZ4FrameInputStream(in) : in).readAllBytes();
    }
  }

  /** A cell is a number, "NaN", "Infinity" or "-Infinity". */
  private static double parseCell(JsonNode json) {
    return json.isTextual() ? Double.parseDouble(json.asText()) : json.doubleValue();
  }

  /** Returns the hash that the Java engine uses for a string literal. */
  static double hashString(String text) {
    return new StringValue(text).asDouble();
  }
}
