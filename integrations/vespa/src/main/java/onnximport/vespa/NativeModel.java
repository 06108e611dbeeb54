package onnximport.vespa;

import ai.vespa.modelintegration.evaluator.OnnxEvaluator.IdAndType;
import com.yahoo.tensor.DimensionSizes;
import com.yahoo.tensor.IndexedTensor;
import com.yahoo.tensor.Tensor;
import com.yahoo.tensor.TensorType;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;

/** A model on the engine, with the names and tensor types that the built-in runtime gives it. */
final class NativeModel implements AutoCloseable {
  // The values of ONNX's TensorProto.DataType.
  private static final int FLOAT = 1;
  private static final int INT8 = 3;
  private static final int FLOAT16 = 10;
  private static final int BFLOAT16 = 16;

  private final NativeHandle handle;
  private final Map<String, IdAndType> inputs;
  private final Map<String, IdAndType> outputs;

  NativeModel(NativeEngine.Settings settings) {
    handle = NativeEngine.loadModel(settings);
    inputs = describeTensors(false);
    outputs = describeTensors(true);
  }

  /** Returns the inputs by ONNX name, in the model's order. */
  Map<String, IdAndType> getInputs() {
    return inputs;
  }

  Map<String, IdAndType> getOutputs() {
    return outputs;
  }

  /** A key of {@code tensors} is an ONNX name or an identifier. Returns outputs by identifier. */
  Map<String, Tensor> run(Map<String, Tensor> tensors) {
    var writer = new ValueWriter();
    inputs.forEach(
        (name, input) -> {
          Tensor tensor = tensors.getOrDefault(name, tensors.get(input.id()));
          if (tensor == null || tensors.size() != inputs.size()) {
            throw new IllegalArgumentException(
                "expected the inputs " + inputs.keySet() + ", got " + tensors.keySet());
          }
          writer.writeTensor(tensor);
        });
    NativeEngine.Output[] results =
        handle.call(model -> NativeEngine.run(model, writer.getBytes(), writer.getByteCount()));
    var converted = new HashMap<String, Tensor>();
    int index = 0;
    for (IdAndType output : outputs.values()) {
      converted.put(output.id(), toTensor(output.type().valueType(), results[index++]));
    }
    return converted;
  }

  @Override
  public void close() {
    handle.close();
  }

  static String toIdentifier(String name) {
    return name.replaceAll("[^\\w$@]", "_");
  }

  private Map<String, IdAndType> describeTensors(boolean ofOutputs) {
    var tensors = new LinkedHashMap<String, IdAndType>();
    for (var info : handle.call(model -> NativeEngine.getTensorInfos(model, ofOutputs))) {
      TensorType type = toTensorType(toCellType(info.elementType()), info.shape());
      tensors.put(info.name(), new IdAndType(toIdentifier(info.name()), type));
    }
    return Collections.unmodifiableMap(tensors);
  }

  private static TensorType.Value toCellType(int elementType) {
    return switch (elementType) {
      case FLOAT, FLOAT16 -> TensorType.Value.FLOAT;
      case INT8 -> TensorType.Value.INT8;
      case BFLOAT16 -> TensorType.Value.BFLOAT16;
      default -> TensorType.Value.DOUBLE;
    };
  }

  private static TensorType toTensorType(TensorType.Value cellType, long[] shape) {
    var builder = new TensorType.Builder(cellType);
    for (int axis = 0; axis < shape.length; axis++) {
      if (shape[axis] > 0) {
        builder.indexed("d" + axis, shape[axis]);
      } else {
        builder.indexed("d" + axis);
      }
    }
    return builder.build();
  }

  /** The tensor takes ownership of the array, without a copy. */
  private static Tensor toTensor(TensorType.Value cellType, NativeEngine.Output output) {
    TensorType type = toTensorType(cellType, output.shape());
    DimensionSizes sizes = DimensionSizes.of(type);
    return output.cells() instanceof float[] cells
        ? IndexedTensor.Builder.of(type, sizes, cells).build()
        : IndexedTensor.Builder.of(type, sizes, (double[]) output.cells()).build();
  }
}
