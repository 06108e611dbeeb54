// Composes a gather of a gather into one gather from the table, by gathering the inner indexes.
//
//   Before: e[i][j]
//   After:  e[i[j]]
#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

std::optional<Expr> ComposeWithInnerGather(const Rewriter& rewriter, const Expr& x) {
  const auto* outer = x.node().As<GatherOp>();

  std::vector<Expr> outer_indexes = GetAlignedOperands(x);
  const Expr rows = outer_indexes[0];
  outer_indexes.erase(outer_indexes.begin());
  const auto* inner = rows.node().As<GatherOp>();
  if (inner == nullptr || rewriter.IsShared(rows) || rows.stage() < x.stage()) return std::nullopt;

  std::vector<Expr> inner_indexes = GetAlignedOperands(rows);
  Expr table = inner_indexes[0];
  inner_indexes.erase(inner_indexes.begin());
  // The table axis that corresponds to the next outer index.
  const auto table_axis = static_cast<int>(inner_indexes.size());
  for (const Expr& outer_index : outer_indexes) {
    // An out-of-bounds outer index yields 0, which as an inner index would select row 0.
    if (table.VariesAlong(table_axis) ||
        !rewriter.IsValidIndex(outer_index, table.size(table_axis), outer->from_end)) {
      return std::nullopt;
    }
    table = Squeeze(Slice(table, table_axis, 0, 1), {table_axis});
  }
  for (Expr& index : inner_indexes) index = Gather(index, outer_indexes, outer->from_end);
  return Gather(table, inner_indexes, inner->from_end);
}

}  // namespace

void ComposeGathers(Program& program) {
  Rewriter rewriter(program);
  rewriter.ApplyRule<GatherOp>([&](const Expr& x) { return ComposeWithInnerGather(rewriter, x); });
}

}  // namespace oi::rewrites
