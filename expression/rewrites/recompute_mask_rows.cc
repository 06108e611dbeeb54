// Computes one row of a mask from the vectors that the mask combines, even if other nodes read all
// its rows. Those can then avoid storing it.
//
//   Before: (causal && is_token[key])[i]
//   After:  causal[i] && is_token
#include <algorithm>
#include <functional>

#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

constexpr int kMaxRecomputedNodes = 32;

// The rows must be at most this fraction of the mask.
constexpr int64_t kMinSizeRatio = 32;

// Whether `x` is an elementwise function of smaller values and of views of constants.
bool IsOuterProduct(const Expr& x, int64_t size, int& node_count) {
  if (x.node().size() < size) return true;
  if (x.stage() == Stage::kConstant) return x.node().As<ElementwiseOp>() == nullptr;
  return x.node().As<ElementwiseOp>() != nullptr && ++node_count <= kMaxRecomputedNodes &&
         std::ranges::all_of(GetAlignedOperands(x), [&](const Expr& operand) {
           return IsOuterProduct(operand, size, node_count);
         });
}

// Applies `select_rows` to the operands of the outer product `x`.
Expr RecomputeRows(const Expr& x, int64_t size,
                   const std::function<Expr(const Expr&)>& select_rows) {
  if (x.node().size() < size || x.stage() == Stage::kConstant) return select_rows(x);
  std::vector<Expr> operands = GetAlignedOperands(x);
  for (Expr& operand : operands) operand = RecomputeRows(operand, size, select_rows);
  return Apply(x.node().As<ElementwiseOp>()->op, x.cell(), std::move(operands));
}

std::optional<Expr> RecomputeSelectedRows(const Expr& x, const Rewriter& rewriter) {
  const Expr mask(x.graph(), x.node().operands[0].node);
  int node_count = 0;
  if (mask.stage() == Stage::kConstant || x.size() * kMinSizeRatio > mask.size() ||
      !IsOuterProduct(mask, mask.size(), node_count)) {
    return std::nullopt;
  }
  if (const auto* view = x.node().As<StridedViewOp>()) {
    const auto indexes = DelinearizeIndexes(*view, x.shape(), mask.shape());
    if (!indexes) return std::nullopt;
    return RecomputeRows(mask, mask.size(), [&](const Expr& operand) {
      return MakeAffineView(operand, x.shape(), *indexes);
    });
  }
  const std::vector<Expr> operands = GetAlignedOperands(x);
  const bool from_end = x.node().As<GatherOp>()->from_end;
  if (operands.size() != 2 || operands[1].node().rank() > 0 ||
      !rewriter.IsValidIndex(operands[1], operands[0].size(0), from_end)) {
    return std::nullopt;
  }
  return RecomputeRows(operands[0], mask.size(), [&](const Expr& operand) {
    return operand.VariesAlong(0) ? Gather(operand, {operands[1]}, from_end)
                                  : Squeeze(Slice(operand, 0, 0, 1), {0});
  });
}

}  // namespace

void RecomputeMaskRows(Program& program) {
  Rewriter rewriter(program);
  rewriter.ApplyRule<StridedViewOp, GatherOp>(
      [&](const Expr& x) { return RecomputeSelectedRows(x, rewriter); });
}

}  // namespace oi::rewrites
