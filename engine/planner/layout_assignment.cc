#include "engine/planner/layout_assignment.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "engine/kernels/row_kernels.h"
#include "expression/patterns.h"
#include "expression/rewrites/rewriter.h"

namespace oi {
namespace {

// The transposed layout needs an extra pass for the bias and activation, which this must outweigh.
constexpr double kMinSpeedup = 1.5;

// Returns the fraction of peak throughput for `columns`. A tile one vector wide is load-bound.
double EstimateEfficiency(int64_t columns, int64_t lanes) {
  const int64_t vector_count = CeilDiv(columns, lanes);
  return static_cast<double>(columns) / static_cast<double>(vector_count * lanes) *
         (vector_count == 1 ? 0.6 : 1);
}

// Returns an axis along which the windows are contiguous, if vectorising over it is faster.
std::optional<int> FindFasterInnermostAxis(const Graph& graph, const Node& node, SimdTarget simd) {
  if (node.As<ContractOp>() == nullptr || node.rank() < 2) return std::nullopt;
  const Operand& windows = node.operands[0];
  const Operand& weights = node.operands[1];
  const auto* view = graph[windows.node].As<StridedViewOp>();
  if (view == nullptr || graph[weights.node].stage != Stage::kConstant ||
      node.stage == Stage::kConstant || HasAxis(windows, node.rank() - 1)) {
    return std::nullopt;
  }
  const int64_t lanes = GetLaneCount(simd, DecayCellType(node.cell));
  for (size_t dimension = 0; dimension < windows.axes.size(); ++dimension) {
    const int axis = windows.axes[dimension];
    if (view->strides[dimension] == 1 && axis < node.rank() && !HasAxis(weights, axis) &&
        EstimateEfficiency(node.shape[axis], lanes) >
            kMinSpeedup * EstimateEfficiency(node.shape.back(), lanes)) {
      return axis;
    }
  }
  return std::nullopt;
}

// Rebuilds the contraction `x` with the weights' dimensions outermost and axis `innermost_axis`
// innermost.
Expr MoveAxisInnermost(const Expr& x, int innermost_axis) {
  Node node = x.node();
  Axes order = MakeAxisRange(0, node.rank());
  order.SortBy([&](int axis) {
    return std::pair(axis == innermost_axis, !HasAxis(node.operands[1], axis));
  });
  Axes new_axis = MakeAxisRange(0, node.rank() + static_cast<int>(node.reduced.size()));
  for (int i = 0; i < node.rank(); ++i) {
    new_axis[order[i]] = i;
    node.shape[i] = x.node().shape[order[i]];
  }
  for (Operand& operand : node.operands) {
    for (int& axis : operand.axes) axis = new_axis[axis];
  }
  Axes dimensions = x.dimensions();
  for (int& dimension : dimensions) {
    if (dimension != Expr::kBroadcast) dimension = new_axis[dimension];
  }
  return {x.graph(), x.graph().AddNode(std::move(node)), x.shape(), std::move(dimensions)};
}

}  // namespace

std::optional<Program> AssignContractionLayouts(const Program& program, SimdTarget simd) {
  bool has_candidate = false;
  for (NodeId id = 0; id < program.graph.size() && !has_candidate; ++id) {
    has_candidate = FindFasterInnermostAxis(program.graph, program.graph[id], simd).has_value();
  }
  if (!has_candidate) return std::nullopt;
  Program transposed = program;
  rewrites::Rewriter(transposed).ApplyRule<ContractOp>([&](const Expr& x) -> std::optional<Expr> {
    const std::optional<int> innermost_axis = FindFasterInnermostAxis(x.graph(), x.node(), simd);
    return innermost_axis ? std::optional(MoveAxisInnermost(x, *innermost_axis)) : std::nullopt;
  });
  return transposed;
}

}  // namespace oi
