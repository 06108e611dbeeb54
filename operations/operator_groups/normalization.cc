// Operators that normalise a tensor by its own statistics, or by statistics from training.
#include "operations/lowering.h"

namespace oi::ops {
namespace {

constexpr double kDefaultEpsilon = 1e-5;

// Returns input `index`, converted to the type of input 0.
Value ReadParameter(Node& node, size_t index) {
  return Convert(ExpectFloating(node.Input(index)), node.Input(0).type());
}

// Like ReadParameter, for a parameter with one element for each channel (axis 1) of `x`.
Value ReadChannelParameter(Node& node, size_t index, const Value& x) {
  return ReshapeAlongAxis(ReadParameter(node, index).ExpectShape({x.size(1)}, "each parameter"), 1,
                          x.rank());
}

DatumList BatchNormalization(Node& node) {
  node.Ignore({"is_test", "spatial"});
  const Value x = node.Input(0).rank() == 1 ? Unsqueeze(node.Input(0), 1) : node.Input(0);
  const double epsilon = node.Float("epsilon", kDefaultEpsilon);
  const double momentum = node.Float("momentum", 0.9);
  // With spatial = 0, a parameter may have one element for each element of a batch entry.
  const auto read_parameter = [&](size_t index) {
    if (node.Flag("spatial", true) || node.Input(index).rank() == 1)
      return ReadChannelParameter(node, index, x);
    const SizeList shape = x.shape();
    return ReadParameter(node, index)
        .ExpectShape({shape.begin() + 1, shape.end()}, "each parameter");
  };
  const auto normalize = [&](const Value& mean, const Value& variance) {
    const Value y = (x - mean) * (read_parameter(1) / Sqrt(variance + epsilon)) + read_parameter(2);
    return Reshape(y, node.Input(0).shape());
  };
  if (!node.Flag("training_mode")) {
    if (node.HasOutput(1)) {
      ThrowUnsupported(
          "training outputs without training_mode are not supported; export the model in "
          "evaluation mode");
    }
    return {normalize(read_parameter(3), read_parameter(4))};
  }

  Axes axes = GetAllAxes(x);
  axes.Erase(1);
  const Value mean = Mean(x, axes);
  const Value variance = Mean(Square(x - mean), axes);
  const auto update_running = [&](size_t index, const Value& current) {
    const Value& previous = node.Input(index);
    return previous * momentum +
           Convert(Reshape(current, previous.shape()), previous.type()) * (1 - momentum);
  };
  return {normalize(mean, variance), update_running(3, mean), update_running(4, variance)};
}

Value InstanceNormalization(Node& node) {
  const Value& x = node.Input(0);
  const Value y =
      Standardize(x, MakeAxisRange(2, x.rank()), node.Float("epsilon", kDefaultEpsilon)).value;
  return y * ReadChannelParameter(node, 1, x) + ReadChannelParameter(node, 2, x);
}

Value GroupNormalization(Node& node) {
  node.Ignore({"stash_type"});
  const Value& x = node.Input(0);
  const int64_t group_count = node.Int("num_groups");
  if (group_count < 1 || x.size(1) % group_count != 0) {
    ThrowInvalidInput(
        "attribute \"num_groups\" must be a positive divisor of the channel count {}, got {}",
        x.size(1), group_count);
  }
  const Value grouped = Reshape(
      x, {x.size(0), group_count, FloorDivide(MergeAxes(x, 1, x.rank()).size(1), group_count)});
  const Value y = Standardize(grouped, 2, node.Float("epsilon", kDefaultEpsilon)).value;
  // Before opset 21, the scale and the bias are per group instead of per channel.
  const Value z = node.version() < 21 ? y : Reshape(y, x.shape());
  return Reshape(z * ReadChannelParameter(node, 1, z) + ReadChannelParameter(node, 2, z),
                 x.shape());
}

Axes ReadNormalizedAxes(Node& node) {
  const Value& x = node.Input(0);
  return MakeAxisRange(node.Axis("axis", x, -1), x.rank());
}

DatumList LayerNormalization(Node& node) {
  const Value& x = node.Input(0);
  const StandardizeResult z =
      Standardize(x, ReadNormalizedAxes(node), node.Float("epsilon", kDefaultEpsilon));
  Value y = z.value * Broadcast(ReadParameter(node, 1), x.shape());
  if (node.HasInput(2)) y = y + Broadcast(ReadParameter(node, 2), x.shape());
  const ElementType stash_type = node.Type("stash_type", ElementType::kFloat);
  return {y, Convert(z.mean, stash_type), Convert(z.inverse_std_dev, stash_type)};
}

DatumList RmsNormalization(Node& node) {
  const Value& x = node.Input(0);
  const Value& scale = node.Input(1);
  const Value inverse_rms =
      InverseRms(x, ReadNormalizedAxes(node), node.Float("epsilon", kDefaultEpsilon));
  return {Convert(x * inverse_rms, scale.type()) * Broadcast(scale, x.shape()),
          Convert(inverse_rms, node.Type("stash_type", ElementType::kFloat))};
}

Value LpNormalization(Node& node) {
  const Value& x = ExpectFloating(node.Input(0));
  const int axis = node.Axis("axis", x, -1);
  const int64_t p = node.Int("p", 2);
  if (p != 1 && p != 2) ThrowInvalidInput("attribute \"p\" must be 1 or 2, got {}", p);
  const Value norm = p == 1 ? Sum(Abs(x), axis) : Sqrt(Sum(Square(x), axis));
  return Where(norm == 0, 0, x / norm);
}

Value MeanVarianceNormalization(Node& node) {
  const Value& x = node.Input(0);
  AxisList axes = node.HasAttribute("axes") ? node.Ints("axes") : Shape{0, 2, 3};
  if (axes.axes.empty()) axes = GetAllAxes(x);
  const Value centered = x - Mean(x, axes.NormalizeDistinct(x.rank()));
  return centered / (Sqrt(Mean(Square(centered), axes)) + node.Float("epsilon", 1e-9));
}

constexpr Operator kNormalizationOperators[] = {
    {"BatchNormalization", 1, BatchNormalization},
    {"GroupNormalization", 18, GroupNormalization},
    {"InstanceNormalization", 1, InstanceNormalization},
    // ONNX defines it from opset 17, but ONNX Runtime's optimiser emits it in any opset.
    {"LayerNormalization", 1, LayerNormalization},
    {"LpNormalization", 1, LpNormalization},
    {"MeanVarianceNormalization", 9, MeanVarianceNormalization},
    {"RMSNormalization", 23, RmsNormalization},
    // ONNX Runtime's name for RMSNormalization.
    {"SimplifiedLayerNormalization", 1, RmsNormalization},
};

}  // namespace

OperatorList GetNormalizationOperators() { return kNormalizationOperators; }

}  // namespace oi::ops
