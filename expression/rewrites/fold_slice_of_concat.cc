// Replaces a view that reads only one part of a concatenation with a view of that part.
//
//   Before: concat(a[0:4], b[0:4])[5:7]
//   After:  b[1:3]
#include <algorithm>
#include <numeric>

#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {

void FoldSliceOfConcat(Program& program) {
  absl::flat_hash_map<NodeId, std::vector<int64_t>> part_ends_by_concat;
  Rewriter(program).ApplyRule<StridedViewOp>([&](const Expr& x) -> std::optional<Expr> {
    const auto* view = x.node().As<StridedViewOp>();

    const Expr source(x.graph(), x.node().operands[0].node);
    const auto* concat = source.node().As<ConcatOp>();
    if (concat == nullptr) return std::nullopt;
    auto indexes = DelinearizeIndexes(*view, x.shape(), source.shape());
    if (!indexes) return std::nullopt;

    std::vector<int64_t>& part_ends = part_ends_by_concat[source.id()];
    if (part_ends.empty())
      std::partial_sum(concat->sizes.begin(), concat->sizes.end(), std::back_inserter(part_ends));
    AffineIndex& index = (*indexes)[concat->axis];
    const auto [low, high] = ComputeIndexBounds(index, x.shape());
    const size_t part = std::ranges::upper_bound(part_ends, low) - part_ends.begin();
    if (high >= part_ends[part]) return std::nullopt;
    Shape shape = source.shape();
    shape[concat->axis] = concat->sizes[part];
    index.start -= part_ends[part] - concat->sizes[part];
    return MakeAffineView(GetAlignedOperand(source, source.node().operands[part], shape), x.shape(),
                          *indexes);
  });
}

}  // namespace oi::rewrites
