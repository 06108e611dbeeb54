// Matches the contractions that run on the GEMM kernels.
#include <algorithm>
#include <optional>
#include <utility>

#include "engine/steps/matmul.h"
#include "engine/steps/matmul/gemm_step.h"
#include "engine/steps/matmul/quantized_gemm_step.h"
#include "expression/patterns.h"

namespace oi {
namespace {

// Shorter reductions are as fast in a fused step, which saves a pass over memory.
constexpr int64_t kMinDotLength = 8;

// Returns the number of trailing dimensions of `node` that `a` does not have.
int CountColumnDimensions(const Node& node, const Operand& a) {
  int rank = 0;
  while (rank < node.rank() && !HasAxis(a, node.rank() - 1 - rank)) ++rank;
  return rank;
}

// Whether several cells of the result, or several documents, read the same cell of `operand`.
bool IsReused(const Graph& graph, const Node& node, const Operand& operand) {
  return graph[operand.node].stage < node.stage ||
         operand.axes.size() < node.shape.size() + node.reduced.size();
}

std::optional<MatMulPattern> MatchMatMul(const PlanningContext& context, NodeId id) {
  const Graph& graph = context.graph();
  const Node& node = graph[id];
  for (const Operand& operand : node.operands) {
    if (DecayCellType(PromoteCellTypes(graph[operand.node].cell, node.cell)) != node.cell)
      return std::nullopt;
  }
  // Only the kernel's k loop can have a run-time trip count, and not its segments.
  const bool has_runtime_k = context.extents.HasReductionExtent(graph, id);
  if (has_runtime_k && node.reduced.size() > 1) return std::nullopt;
  for (const size_t b_index : {1, 0}) {
    const Operand& a = node.operands[1 - b_index];
    const Operand& b = node.operands[b_index];
    const int column_rank = CountColumnDimensions(node, a);
    const bool is_matmul = column_rank > 0 ? IsReused(graph, node, b) || has_runtime_k
                                           : graph[b.node].stage == Stage::kConstant &&
                                                 CountCells(node.reduced) >= kMinDotLength &&
                                                 std::ranges::is_sorted(a.axes);
    if (is_matmul) return MatMulPattern{id, a, b, column_rank};
  }
  return std::nullopt;
}

}  // namespace

void SelectGemmKernels(PlanningContext& context) {
  for (const NodeId id : context.uses.nodes()) {
    if (!IsUnselectedContraction(context, id)) continue;
    std::optional<MatMulPattern> pattern = MatchMatMul(context, id);
    if (!pattern) continue;
    pattern->epilogue = ExtendEpilogue(context, {.result = id}, pattern->column_rank);
    KernelMatch match = MakeKernelMatch(pattern->epilogue, {pattern->a.node, pattern->b.node});
    match.allows_strided_results = pattern->column_rank <= 1;
    match.honors_row_extent = pattern->column_rank < context.graph()[id].rank();
    match.build = [pattern = *std::move(pattern),
                   precision = context.precision](StepBuilder& builder) {
      if (precision == Precision::kInt16 && TryAddRoundedGemmStep(pattern, builder)) return;
      AddGemmSteps(pattern, builder);
    };
    context.selection.AddMatch(std::move(match));
  }
}

}  // namespace oi
