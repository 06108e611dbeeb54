#include "engine/padding/valid_extents.h"

#include <algorithm>
#include <utility>

#include "engine/padding/view_indexing.h"

namespace oi {
namespace {

using enum ScalarOp;

AxisExtents GetInputExtents(const Program& program, const Port& port) {
  AxisExtents extents;
  for (size_t axis = 0; axis < port.size_ports.size(); ++axis) {
    if (port.shape[axis] == 1) continue;
    extents.emplace_back();
    if (port.size_ports[axis] == Port::kStaticSize) continue;
    extents.back() = NodeExtent{program.inputs[port.size_ports[axis]].node};
  }
  return extents;
}

AxisExtents InferViewExtents(const Graph& graph, const Node& view, const ExtentMap& valid) {
  AxisExtents extents(view.rank());
  const NodeId source = view.operands[0].node;
  for (int dimension = 0; dimension < graph[source].rank(); ++dimension) {
    const std::optional<NodeExtent> extent = valid.Find(source, dimension);
    const auto indexing = extent ? AnalyzeViewIndexing(graph, view, dimension) : std::nullopt;
    if (!indexing || indexing->axis == ViewIndexing::kNoAxis) continue;
    // Index i reads only padding if low + stride * i >= slice_cells * extent.
    const int64_t scale = extent->scale * indexing->slice_cells;
    const int64_t offset = extent->offset * indexing->slice_cells - indexing->low;
    if (scale % indexing->stride != 0) continue;
    extents[indexing->axis] = {extent->length, scale / indexing->stride,
                               offset / indexing->stride + (offset % indexing->stride > 0 ? 1 : 0)};
  }
  return extents;
}

std::optional<NodeExtent> FindAlongAxis(const ExtentMap& valid, const Operand& operand, int axis) {
  const auto found = std::ranges::find(operand.axes, axis);
  if (found == operand.axes.end()) return std::nullopt;
  return valid.Find(operand.node, static_cast<int>(found - operand.axes.begin()));
}

std::optional<NodeExtent> InferAxisExtent(const Graph& graph, const Node& node, int axis,
                                          const ExtentMap& valid) {
  const auto find = [&](size_t i) { return FindAlongAxis(valid, node.operands[i], axis); };
  if (node.Is(kSelect)) return find(0) ? find(0) : find(1) == find(2) ? find(1) : std::nullopt;
  if (const auto* sort = node.As<SortRankOp>(); sort && sort->axis == axis) return std::nullopt;
  if (const auto* concat = node.As<ConcatOp>()) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (concat->axis == axis || find(i) != find(0)) return std::nullopt;
    }
  }
  // A boolean operand without padding may be a mask that discards the padding of the other.
  const bool may_discard =
      node.Is(kAnd) || node.Is(kOr) || node.Is(kMul) || node.Is(kMin) || node.Is(kMax);
  std::optional<NodeExtent> extent;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (may_discard && !find(i) && graph[node.operands[i].node].range.IsBoolean() &&
        std::ranges::contains(node.operands[i].axes, axis)) {
      return std::nullopt;
    }
    if (!extent) extent = find(i);
  }
  return extent;
}

}  // namespace

ExtentMap InferValidExtents(const BoundedProgram& bounded) {
  const Graph& graph = bounded.graph();
  ExtentMap valid;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (const auto* input = node.As<InputOp>()) {
      valid.Insert(id, GetInputExtents(bounded.program, bounded.program.inputs[input->index].port));
    } else if (valid.empty()) {
      continue;
    } else if (node.As<StridedViewOp>() != nullptr) {
      valid.Insert(id, InferViewExtents(graph, node, valid));
    } else {
      AxisExtents extents(node.rank());
      for (int axis = 0; axis < node.rank(); ++axis) {
        extents[axis] = InferAxisExtent(graph, node, axis, valid);
      }
      valid.Insert(id, std::move(extents));
    }
  }
  return valid;
}

}  // namespace oi
