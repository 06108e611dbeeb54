// Vespa's Java engine cannot peek at a negative index, so an emitted expression maps every
// out-of-bounds index to the axis size n. A gather needs no guard, and wraps negative indexes
// itself.
//
//   Before                                            After
//   e[if(i > -1, min(i, n), n)]                       e[i]
//   e[if(i > -1, min(i, n), if(i >= -n, i + n, n))]   e[i], with `from_end`
//
// The builder has already removed the branches of a guard that the value range of `i` excludes.
#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

using enum ScalarOp;

// Up to this axis size, a float represents every index exactly.
constexpr double kMaxFloatIndexedSize = 0x1p23;

// Whether rounding to the cell type of `guard` preserves every in-bounds value of `index`.
bool PreservesIndex(const Expr& guard, const Expr& index, double size) {
  return guard.cell() == CellType::kDouble ||
         (guard.cell() == CellType::kFloat && size <= kMaxFloatIndexedSize &&
          (index.cell() != CellType::kDouble || index.range().integral));
}

Expr RemoveUpperClamp(const Expr& x, double size) {
  const std::optional<Expr> index = MatchOpWithScalar(x, kMin, size);
  return index && PreservesIndex(x, *index, size) ? *index : x;
}

bool IsNegativeIndexWrap(const Expr& x, const Expr& index, double size) {
  const auto adds_size = [&](const Expr& sum) {
    return MatchOpWithScalar(sum, kAdd, size) == index && PreservesIndex(sum, index, size);
  };
  const auto select = MatchElementwise(x, kSelect);
  if (!select) return adds_size(x);
  return MatchOpWithScalar((*select)[0], kGreaterEqual, -size) == index &&
         adds_size((*select)[1]) && (*select)[2].MatchScalarConstant() == size &&
         PreservesIndex(x, index, size);
}

// Returns the index that a gather with `from_end` can use instead of `x`, if there is one.
std::optional<Expr> RemoveGuard(const Expr& x, double size, bool from_end) {
  const auto select = MatchElementwise(x, kSelect);
  const std::optional<Expr> index =
      select ? MatchOpWithScalar((*select)[0], kGreater, -1) : std::nullopt;
  if (index && PreservesIndex(x, *index, size) &&
      ((*select)[1] == index || RemoveUpperClamp((*select)[1], size) == index)) {
    const Expr& negative = (*select)[2];
    if (from_end ? index->range().integral && IsNegativeIndexWrap(negative, *index, size)
                 : negative.MatchScalarConstant() == size) {
      return index;
    }
  }
  if (from_end && x.range().low < 0) return std::nullopt;
  return RemoveUpperClamp(x, size);
}

std::optional<Expr> RemoveGatherGuards(const Expr& x, bool from_end) {
  if (x.node().As<GatherOp>()->from_end) return std::nullopt;
  const std::vector<Expr> operands = GetAlignedOperands(x);
  std::vector<Expr> indexes;
  for (int axis = 0; axis + 1 < operands.size(); ++axis) {
    const auto index =
        RemoveGuard(operands[axis + 1], static_cast<double>(operands[0].size(axis)), from_end);
    if (!index) return std::nullopt;
    indexes.push_back(*index);
  }
  if (std::equal(indexes.begin(), indexes.end(), operands.begin() + 1)) return std::nullopt;
  return Gather(operands[0], indexes, from_end);
}

}  // namespace

void RemoveIndexGuards(Program& program) {
  Rewriter(program).ApplyRule<GatherOp>([](const Expr& x) {
    const std::optional<Expr> from_end = RemoveGatherGuards(x, /*from_end=*/true);
    return from_end ? from_end : RemoveGatherGuards(x, /*from_end=*/false);
  });
}

}  // namespace oi::rewrites
