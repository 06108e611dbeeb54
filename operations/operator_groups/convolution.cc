// Convolution, transposed convolution and Col2Im.
#include "operations/lowering.h"
#include "operations/neural/windows.h"

namespace oi::ops {
namespace {

// Sets the counts and pads of a ConvTranspose's `windows`, and returns the output's spatial shape.
Shape InferTransposedOutputShape(Node& node, const Shape& counts, Windows& windows) {
  const std::string mode = ReadAutoPad(node);
  const IntList output_padding = ReadSizes(node, "output_padding", counts.size(), 0);
  Shape output_shape = node.Ints("output_shape");
  // Some exporters include the batch and channel axes.
  if (output_shape.size() == counts.size() + 2)
    output_shape.erase(output_shape.begin(), output_shape.begin() + 2);
  if (!output_shape.empty() &&
      (output_shape.size() != counts.size() || CountCells(output_shape) == 0)) {
    ThrowInvalidInput("attribute \"output_shape\" must have {} positive sizes, got {}",
                      counts.size(), ToString(output_shape));
  }
  Shape image;
  for (size_t i = 0; i < counts.size(); ++i) {
    Window& window = windows[i];
    window.count = counts[i];
    const int64_t full_size = window.covered_size() + output_padding[i];
    if (!output_shape.empty() || mode.starts_with("SAME")) {
      image.push_back(output_shape.empty() ? window.count * window.stride : output_shape[i]);
      // Runtimes agree on a larger output only if the excess is valid as output_padding.
      if (image[i] - full_size >= (mode.starts_with("SAME") ? 1 : window.stride)) {
        ThrowUnsupported(
            "runtimes disagree on how to align {} computed elements in an output of size {}; set "
            "pads and output_padding instead",
            full_size, image[i]);
      }
      SplitPadding(window, full_size - image[i], mode == "SAME_UPPER");
    } else {
      if (mode == "VALID") window.pad_begin = window.pad_end = 0;
      image.push_back(full_size - window.pad_begin - window.pad_end);
    }
  }
  return image;
}

Value ConvTranspose(Node& node) {
  const Value& x = node.Input(0);
  const Value& weights = node.Input(1).ExpectRank(x.rank(), "the weights");
  if (weights.size(0) != x.size(1)) {
    ThrowInvalidInput("axis 0 of the weights {} must equal the channel count of the input {}",
                      ToString(weights.shape()), ToString(x.shape()));
  }
  Windows windows = ReadWindows(node, GetSpatialShape(weights));
  const Shape image = InferTransposedOutputShape(node, GetSpatialShape(x), windows);
  const auto spatial_rank = static_cast<int>(windows.size());
  const int64_t group_count = node.Int("group", 1);
  // Both operands broadcast to [batch, group, input channel, output channel, kernel..., count...].
  const Value inputs = Unsqueeze(SplitAxis(x, 1, group_count), MakeAxisRange(3, 4 + spatial_rank));
  const Value filters = Unsqueeze(SplitAxis(weights, 0, group_count), GetLastAxes(spatial_rank));
  const Value patches = Squeeze(Dot(inputs, filters, 2), 2);
  return AddChannelBias(MergeAxes(Fold(patches, windows, image), 1, 3), node.OptionalInput(2));
}

Value Col2Im(Node& node) {
  const Value& x = node.Input(0).ExpectRank(3, "the input");
  const Shape image = node.Input(1).KnownInts();
  const Shape kernel = node.Input(2).KnownInts();
  node.context().graph().limits().Check(&Limits::rank, std::ssize(image));
  CountCells(image);  // Throws on a negative size or an overflow.
  const Windows windows = ComputeWindows(node, kernel, image);
  SizeList shape = {x.size(0), x.size(1) / CountCells(kernel)};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  for (const Window& window : windows) shape.push_back(window.count);
  return Fold(Reshape(x, shape), windows, image);
}

DatumList CausalConvWithState(Node& node) {
  const Value& x = node.Input(0).ExpectRank(3, "the input");
  const Value& weights = node.Input(1).ExpectRank(3, "the weights");
  const Window window{.kernel = weights.size(2),
                      .dilation = ReadSizes(node, "dilation", 1, 1)[0],
                      .count = x.size(2)};
  if (CountCells({window.kernel, window.dilation}) == 0)
    ThrowInvalidInput("the kernel size must be positive, got 0");
  weights.ExpectShape({x.size(1), 1, window.kernel}, "the weights");
  const SizeList state_shape = {x.size(0), x.size(1), window.dilated_size() - 1};
  const Value past = node.OptionalInput(3).value_or(Broadcast(x.MakeScalar(0), state_shape));
  const Value padded_input = Concat({past.ExpectShape(state_shape, "past_state"), x}, 2);
  const Value z = AddChannelBias(
      Squeeze(Dot(Unfold(padded_input, {window}, 0, 0), weights, -1), -1), node.OptionalInput(2));
  const bool has_no_activation = node.Choice("activation", {"none", "silu", "swish"}) == "none";
  return {has_no_activation ? z : z * Sigmoid(z),
          Slice(padded_input, 2, x.size(2), state_shape[2])};
}

constexpr Operator kConvolutionOperators[] = {
    {"CausalConvWithState", 27, CausalConvWithState},
    {"Col2Im", 18, Col2Im},
    {"Conv", 1, Conv},
    {"ConvTranspose", 1, ConvTranspose},
};

}  // namespace

OperatorList GetConvolutionOperators() { return kConvolutionOperators; }

}  // namespace oi::ops
