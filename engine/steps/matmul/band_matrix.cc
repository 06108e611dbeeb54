#include "engine/steps/matmul/band_matrix.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "expression/axis_map.h"
#include "expression/patterns.h"

namespace oi {
namespace {

// Returns the strides of the view `x` along the loop axes `a` and `b`, which it must have.
std::pair<int64_t, int64_t> GetViewStrides(const Graph& graph, const Operand& x, int a, int b) {
  const Strides& strides = graph[x.node].As<StridedViewOp>()->strides;
  return {strides[std::ranges::find(x.axes, a) - x.axes.begin()],
          strides[std::ranges::find(x.axes, b) - x.axes.begin()]};
}

}  // namespace

bool IsConstantAlongDiagonals(const Graph& graph, const Operand& x, int a, int b) {
  if (graph[x.node].As<StridedViewOp>() == nullptr || !HasAxis(x, a) || !HasAxis(x, b))
    return false;
  const auto [a_stride, b_stride] = GetViewStrides(graph, x, a, b);
  return a_stride == -b_stride;
}

std::optional<std::vector<BandSegment>> FindBandSegments(const Graph& graph, const Operand& x,
                                                         int query_axis, int key_axis) {
  const Node& node = graph[x.node];
  if (node.rank() != 2 || !IsConstantAlongDiagonals(graph, x, query_axis, key_axis)) {
    return std::nullopt;
  }
  const auto* constant = graph[node.operands[0].node].As<ConstantOp>();
  if (constant == nullptr) return std::nullopt;
  const Array cells = constant->value.ToContiguous();
  const int64_t stride = GetViewStrides(graph, x, query_axis, key_axis).second;
  const int key_dimension = x.axes[0] == key_axis ? 0 : 1;
  std::vector<BandSegment> segments;
  for (int64_t diagonal = 1 - node.shape[1 - key_dimension]; diagonal < node.shape[key_dimension];
       ++diagonal) {
    const double value = cells.LoadCell(node.As<StridedViewOp>()->offset + diagonal * stride);
    if (!segments.empty() &&
        std::bit_cast<uint64_t>(segments.back().value) == std::bit_cast<uint64_t>(value)) {
      continue;
    }
    if (segments.size() == BandedMask::kMaxSegmentCount) return std::nullopt;
    segments.push_back({diagonal, value});
  }
  return segments;
}

std::optional<BandedMask> MatchBandedMask(const Graph& graph, const Operand& mask, int key_axis) {
  if (mask.axes.size() != 2 || !HasAxis(mask, key_axis)) return std::nullopt;
  BandedMask banded{.query_axis = mask.axes[mask.axes[0] == key_axis ? 1 : 0]};
  Operand band = mask;
  if (graph[mask.node].As<GatherOp>() != nullptr) {
    const std::vector<Operand> operands = ComposeOperands(graph, mask);
    if (operands[0].axes != Axes{Operand::kIndexed, key_axis}) return std::nullopt;
    banded.table = operands[0].node;
    band = operands[1];
  }
  auto segments = FindBandSegments(graph, band, banded.query_axis, key_axis);
  if (!segments) return std::nullopt;
  banded.segments = *std::move(segments);
  if (banded.table == kNoNode) return banded;
  if (graph[banded.table].shape[0] != std::ssize(banded.segments)) return std::nullopt;
  for (size_t i = 0; i < banded.segments.size(); ++i) {
    if (banded.segments[i].value != static_cast<double>(i)) return std::nullopt;
  }
  return banded;
}

}  // namespace oi
