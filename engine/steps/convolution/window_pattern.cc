#include "engine/steps/convolution/window_pattern.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/math.h"
#include "engine/kernels/row_kernels.h"
#include "expression/patterns.h"
#include "expression/rewrites/rewriter.h"
#include "tensor/loop_nest.h"

namespace oi {
namespace {

// Fewer output channels are faster as dot products.
constexpr int64_t kMinDenseChannels = 4;

// Bounds the number of distinct tap lists, times the number of taps.
constexpr int64_t kMaxSegmentCount = 1 << 20;

// An axis of the padded image.
struct ImageAxis {
  AffineIndex index;
  int64_t size = 1;
  std::optional<int> dimension;  // Of the image node. Absent if that is broadcast along the axis.
};

// A skipped tap contributes 0, which equals its product with the weight only if that is finite.
bool AreWeightsFinite(const Node& weights) {
  if (weights.range.IsFinite()) return true;
  const Array cells = weights.As<ConstantOp>()->value.ConvertTo(CellType::kFloat);
  constexpr uint32_t kExponentBits = 0x7f800000;
  const auto* data = static_cast<const float*>(cells.data());
  const int64_t size = cells.size();
  uint32_t is_non_finite = 0;
  for (int64_t i = 0; i < size; ++i) {
    is_non_finite |=
        static_cast<uint32_t>((std::bit_cast<uint32_t>(data[i]) & kExponentBits) == kExponentBits);
  }
  return is_non_finite == 0;
}

class WindowMatcher {
 public:
  WindowMatcher(const Graph& graph, NodeId id, SimdTarget simd)
      : graph_(graph),
        node_(graph[id]),
        loop_shape_(node_.GetLoopShape()),
        channel_axis_(node_.rank() - 1),
        lanes_(GetLaneCount(simd, CellType::kFloat)) {
    pattern_.reduction = id;
  }

  std::optional<WindowPattern> MatchPattern() {
    if (!MatchKind() || !MatchView(node_.operands[0])) return std::nullopt;
    while (PeelPadding()) continue;
    const Node& image = graph_[pattern_.image];
    if (image.cell == CellType::kDouble || image.stage != node_.stage) return std::nullopt;
    pattern_.indexes.resize(image.rank());
    for (const ImageAxis& axis : axes_) {
      if (axis.dimension) pattern_.indexes[*axis.dimension] = axis.index;
      const auto [low, high] = rewrites::ComputeIndexBounds(axis.index, loop_shape_);
      if ((low < 0 || high >= axis.size) && !AddPaddedAxis(axis)) return std::nullopt;
    }
    const bool is_padded = !pattern_.padded_axes.empty();
    if (!is_padded && (node_.reduced.size() < 2 || !HasSlidingAxis())) return std::nullopt;
    if (pattern_.kind != WindowKind::kDense && !HasContiguousChannels()) return std::nullopt;
    if (is_padded && pattern_.weights && !AreWeightsFinite(graph_[pattern_.weights->node]))
      return std::nullopt;
    return pattern_;
  }

 private:
  bool MatchKind() {
    if (const auto* reduce = node_.As<ReduceOp>()) {
      const bool is_sum = reduce->aggregator == Aggregator::kSum;
      pattern_.kind = is_sum ? WindowKind::kSum : WindowKind::kMax;
      return is_sum || reduce->aggregator == Aggregator::kMax;
    }
    const Operand& windows = node_.operands[0];
    const Operand& weights = pattern_.weights.emplace(node_.operands[1]);
    if (graph_[weights.node].As<ConstantOp>() == nullptr ||
        graph_[weights.node].cell == CellType::kDouble || !HasAxis(weights, channel_axis_)) {
      return false;
    }
    const bool is_dense = !HasAxis(windows, channel_axis_);
    pattern_.kind = is_dense ? WindowKind::kDense : WindowKind::kDepthwise;
    pattern_.has_groups = is_dense && HasAxis(weights, 0) && HasAxis(windows, 0);
    for (int axis = pattern_.has_groups ? 1 : 0; axis < channel_axis_; ++axis) {
      if (HasAxis(weights, axis)) return false;
    }
    return node_.shape.back() >= kMinDenseChannels;
  }

  bool MatchView(const Operand& windows) {
    const Node& view = graph_[windows.node];
    pattern_.image = view.operands[0].node;
    const Shape& shape = graph_[pattern_.image].shape;
    const auto indexes = DelinearizeIndexes(*view.As<StridedViewOp>(), view.shape, shape);
    if (!indexes) return false;
    for (int dimension = 0; dimension < std::ssize(shape); ++dimension) {
      const auto& [start, steps] = (*indexes)[dimension];
      axes_.push_back({{start, ComputeLoopStrides(windows, steps, loop_shape_.size())},
                       shape[dimension],
                       dimension});
    }
    pattern_.intermediates.push_back(windows.node);
    return true;
  }

  // If the image is a concatenation of one array and padding, replaces it by that array.
  bool PeelPadding() {
    const Node& node = graph_[pattern_.image];
    const auto* concat = node.As<ConcatOp>();
    const auto is_content = [&](const Operand& part) {
      return MatchScalarConstant(graph_[part.node]) !=
             (pattern_.kind == WindowKind::kMax ? -kInfinity : 0);
    };
    if (concat == nullptr || std::ranges::count_if(node.operands, is_content) != 1) return false;
    const auto content = std::ranges::find_if(node.operands, is_content);
    const size_t part = content - node.operands.begin();
    for (ImageAxis& axis : axes_) {
      if (!axis.dimension) continue;
      if (axis.dimension == concat->axis) {
        for (size_t i = 0; i < part; ++i) axis.index.start -= concat->sizes[i];
        axis.size = concat->sizes[part];
      }
      const auto found = std::ranges::find(content->axes, *axis.dimension);
      axis.dimension.reset();
      if (found != content->axes.end()) axis.dimension = found - content->axes.begin();
    }
    pattern_.intermediates.push_back(std::exchange(pattern_.image, content->node));
    return true;
  }

  // Requires an index of the form `start + stride * position + dilation * tap`.
  bool AddPaddedAxis(const ImageAxis& image_axis) {
    const auto& [start, steps] = image_axis.index;
    PaddedAxis padded;
    for (int axis = 0; axis < std::ssize(steps); ++axis) {
      if (steps[axis] == 0) continue;
      std::optional<int>& role = axis < node_.rank() ? padded.position_axis : padded.tap_axis;
      const auto has_axis = [&](const PaddedAxis& x) {
        return x.position_axis == axis || x.tap_axis == axis;
      };
      if (steps[axis] < 0 || role || axis == channel_axis_ || (axis == 0 && pattern_.has_groups) ||
          std::ranges::any_of(pattern_.padded_axes, has_axis)) {
        return false;
      }
      role = axis;
    }
    const auto get_size = [&](std::optional<int> axis) { return axis ? loop_shape_[*axis] : 1; };
    const auto get_step = [&](std::optional<int> axis) { return axis ? steps[*axis] : 1; };
    const int64_t dilation = get_step(padded.tap_axis);
    for (int64_t position = 0; position < get_size(padded.position_axis); ++position) {
      const int64_t first_index = start + position * get_step(padded.position_axis);
      const auto count_taps_below = [&](int64_t index) {
        return std::min(CeilDiv(std::max<int64_t>(index - first_index, 0), dilation),
                        get_size(padded.tap_axis));
      };
      const int64_t first_tap = count_taps_below(0);
      const int64_t tap_count = count_taps_below(image_axis.size) - first_tap;
      if (tap_count == 0) return false;
      if (position > 0 && padded.runs.back().first_tap == first_tap &&
          padded.runs.back().tap_count == tap_count) {
        ++padded.runs.back().position_count;
      } else {
        padded.runs.push_back({position, 1, first_tap, tap_count});
      }
    }
    segment_count_ *=
        static_cast<double>(padded.runs.size()) * static_cast<double>(get_size(padded.tap_axis));
    pattern_.padded_axes.push_back(std::move(padded));
    return segment_count_ <= kMaxSegmentCount;
  }

  // Whether both a position and a reduced axis move along one axis of the image.
  bool HasSlidingAxis() const {
    const auto is_nonzero = [](int64_t step) { return step != 0; };
    return std::ranges::any_of(pattern_.indexes, [&](const AffineIndex& index) {
      const auto first_reduced = index.steps.begin() + node_.rank();
      return std::any_of(index.steps.begin(), first_reduced, is_nonzero) &&
             std::any_of(first_reduced, index.steps.end(), is_nonzero);
    });
  }

  bool HasContiguousChannels() const {
    const auto moves_with_channel = [&](const AffineIndex& x) {
      return x.steps[channel_axis_] != 0;
    };
    return node_.shape.back() >= lanes_ &&
           std::ranges::count_if(pattern_.indexes, moves_with_channel) == 1 &&
           pattern_.indexes.back().steps[channel_axis_] == 1;
  }

  const Graph& graph_;
  const Node& node_;
  Shape loop_shape_;
  int channel_axis_;
  int64_t lanes_;
  std::vector<ImageAxis> axes_;
  double segment_count_ = 1;
  WindowPattern pattern_;
};

}  // namespace

std::optional<WindowPattern> MatchWindows(const Graph& graph, NodeId id, SimdTarget simd) {
  const Node& node = graph[id];
  if (node.reduced.empty() || node.rank() == 0 || node.cell != CellType::kFloat ||
      node.stage == Stage::kConstant || node.size() > INT32_MAX ||
      graph[node.operands[0].node].As<StridedViewOp>() == nullptr) {
    return std::nullopt;
  }
  return WindowMatcher(graph, id, simd).MatchPattern();
}

}  // namespace oi
