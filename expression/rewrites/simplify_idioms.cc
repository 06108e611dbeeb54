// Some ops have no ranking expression function, or none that behaves identically in both of Vespa's
// engines, and are emitted as idioms. This pass recovers the ops. Results are bit-identical.
//
//   Before                           After
//   x * -1                           -x
//   if(a < b, b, a)                  max(a, b)
//   if(c, a, 1) * if(c, 1, b)        if(c, a, b)
//   (fabs(x) + 2^52) - 2^52          round(x), given the branches for its sign and magnitude
//   if(x == x, erf(x), x)            erf(x)
//   max over if(isNan(x), -inf, x)   max over x
//
// and for the maximum that propagates NaN, written P:
//
//   (max over x) * (prod over if(isNan(x), x, 1))     P over x
//   if(isNan(sum of x), P over x, max over x)         P over x
#include <cmath>

#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

using enum ScalarOp;

std::optional<Expr> SimplifyNegation(const Expr& x) {
  const auto product = MatchElementwise(x, kMul);
  if (!product || (*product)[1].MatchScalarConstant() != -1) return std::nullopt;
  return Apply(kNeg, x.cell(), {(*product)[0]});
}

std::optional<Expr> SimplifyMinMax(const Expr& x) {
  const auto select = MatchElementwise(x, kSelect);
  if (!select) return std::nullopt;
  const std::vector<Expr> pair = {(*select)[2], (*select)[1]};
  const std::vector<Expr> swapped = {pair[1], pair[0]};
  const auto less = MatchElementwise((*select)[0], kLess);
  const auto greater = MatchElementwise((*select)[0], kGreater);
  if (less == pair || greater == swapped) return Apply(kMax, x.cell(), pair);
  if (greater == pair || less == swapped) return Apply(kMin, x.cell(), pair);
  return std::nullopt;
}

std::optional<Expr> SimplifySelectProduct(const Expr& x) {
  const auto product = MatchElementwise(x, kMul);
  if (!product) return std::nullopt;
  const auto true_select = MatchElementwise((*product)[0], kSelect);
  const auto false_select = MatchElementwise((*product)[1], kSelect);
  if (!true_select || !false_select || (*true_select)[0] != (*false_select)[0] ||
      (*true_select)[2].MatchScalarConstant() != 1 ||
      (*false_select)[1].MatchScalarConstant() != 1) {
    return std::nullopt;
  }
  return Apply(kSelect, x.cell(),
               {(*true_select)[0], Apply(kCast, (*product)[0].cell(), {(*true_select)[1]}),
                Apply(kCast, (*product)[1].cell(), {(*false_select)[2]})});
}

std::optional<Expr> SimplifyErf(const Expr& x) {
  const auto select = MatchElementwise(x, kSelect);
  if (!select) return std::nullopt;
  const Expr& erf = (*select)[1];
  const Expr& value = (*select)[2];
  if (MatchElementwise((*select)[0], kEqual) != std::vector{value, value} ||
      MatchElementwise(erf, kErf) != std::vector{value} ||
      PromoteCellTypes(erf.cell(), x.cell()) != erf.cell()) {
    return std::nullopt;
  }
  return Apply(kErf, x.cell(), {value});
}

// Every double of at least this magnitude is an integer, so adding it rounds to an integer.
constexpr double kIntegerThreshold = 0x1p52;

// Returns `a` if `x` is `(fabs(a) + 2^52) - 2^52`.
std::optional<Expr> MatchMagicAddSub(const Expr& x) {
  const std::optional<Expr> sum = MatchOpWithScalar(x, kSub, kIntegerThreshold);
  if (!sum || sum->cell() != CellType::kDouble) return std::nullopt;
  const std::optional<Expr> magnitude = MatchOpWithScalar(*sum, kAdd, kIntegerThreshold);
  const auto value = magnitude ? MatchElementwise(*magnitude, kAbs) : std::nullopt;
  if (!value || PromoteCellTypes(magnitude->cell(), (*value)[0].cell()) != magnitude->cell())
    return std::nullopt;
  return (*value)[0];
}

// Returns `a` if `x` equals `round(a)` whenever |a| < 2^52.
std::optional<Expr> MatchMagicRound(const Expr& x) {
  const auto product = MatchElementwise(x, kMul);
  std::optional<Expr> value = MatchMagicAddSub(product ? (*product)[0] : x);
  if (!value || !product) return value && value->range().low >= 0 ? value : std::nullopt;
  const auto sign = MatchElementwise((*product)[1], kSelect);
  const bool has_sign = sign && MatchOpWithScalar((*sign)[0], kLess, 0) == value &&
                        (*sign)[1].MatchScalarConstant() == -1 &&
                        (*sign)[2].MatchScalarConstant() == 1;
  return has_sign && (*product)[0].cell() == CellType::kDouble ? value : std::nullopt;
}

std::optional<Expr> SimplifyRound(const Expr& x) {
  if (const auto value = MatchMagicRound(x);
      value && value->range().low > -kIntegerThreshold && value->range().high < kIntegerThreshold) {
    return Apply(kRound, x.cell(), {*value});
  }
  const auto select = MatchElementwise(x, kSelect);
  const std::optional<Expr> magnitude =
      select ? MatchOpWithScalar((*select)[0], kLess, kIntegerThreshold) : std::nullopt;
  if (!magnitude) return std::nullopt;
  const Expr& value = (*select)[2];
  if (MatchElementwise(*magnitude, kAbs) != std::vector{value} ||
      MatchMagicRound((*select)[1]) != value || (*select)[1].cell() != CellType::kDouble) {
    return std::nullopt;
  }
  return Apply(kRound, x.cell(), {value});
}

std::optional<Expr> SimplifyMinMaxReduction(const Expr& x) {
  const auto* reduce = x.node().As<ReduceOp>();
  if (reduce == nullptr) return std::nullopt;
  const bool is_max = reduce->aggregator == Aggregator::kMax;
  const Expr operand = GetAlignedOperands(x)[0];
  const auto select = MatchElementwise(operand, kSelect);
  if (!select || !(is_max || reduce->aggregator == Aggregator::kMin) ||
      (*select)[1].MatchScalarConstant() != (is_max ? -kInfinity : kInfinity) ||
      MatchElementwise((*select)[0], kIsNan) != std::vector{(*select)[2]}) {
    return std::nullopt;
  }
  const Axes reduced = MakeAxisRange(x.rank(), operand.rank());
  return Squeeze(
      Reduce(reduce->aggregator, x.cell(), Apply(kCast, operand.cell(), {(*select)[2]}), reduced),
      reduced);
}

// Returns the operand of `x`, as by GetAlignedOperands, if `x` is a reduction by `aggregator`.
std::optional<Expr> MatchReduction(const Expr& x, Aggregator aggregator) {
  const auto* reduce = x.node().As<ReduceOp>();
  if (reduce == nullptr || reduce->aggregator != aggregator) return std::nullopt;
  return GetAlignedOperands(x)[0];
}

constexpr Aggregator kPropagatingAggregators[] = {Aggregator::kPropagatingMax,
                                                  Aggregator::kPropagatingMin};

std::optional<Expr> SimplifyPropagatingReduction(const Expr& x) {
  const auto product = MatchElementwise(x, kMul);
  const auto factors = product ? MatchReduction((*product)[1], Aggregator::kProd) : std::nullopt;
  const auto select = factors ? MatchElementwise(*factors, kSelect) : std::nullopt;
  if (!select) return std::nullopt;
  const Expr& cells = (*select)[1];
  if ((*select)[2].MatchScalarConstant() != 1 ||
      MatchElementwise((*select)[0], kIsNan) != std::vector{cells}) {
    return std::nullopt;
  }
  for (const Aggregator aggregator : kPropagatingAggregators) {
    if (MatchReduction((*product)[0], RemoveNanPropagation(aggregator)) != cells) continue;
    const Axes reduced = MakeAxisRange(x.rank(), cells.rank());
    const Expr extremum = Reduce(aggregator, (*product)[0].cell(), cells, reduced);
    return Apply(kCast, x.cell(), {Squeeze(extremum, reduced)});
  }
  return std::nullopt;
}

// Whether `selected` is `if(mask, x, infinity)` and `sum` is `x + if(mask, 0, infinity)`, or both
// have the opposite branches. They are then equal wherever `sum` is not NaN.
bool IsAdditiveFormOfSelect(const Expr& sum, const Expr& selected) {
  const auto select = MatchElementwise(selected, kSelect);
  const auto terms = MatchElementwise(sum, kAdd);
  const auto bias = terms ? MatchElementwise((*terms)[1], kSelect) : std::nullopt;
  if (!select || !bias || (*select)[0] != (*bias)[0] || sum.cell() != selected.cell()) return false;
  const int unmasked = (*select)[1] == (*terms)[0] ? 1 : 2;
  const std::optional<double> fill_value = (*select)[3 - unmasked].MatchScalarConstant();
  return (*select)[unmasked] == (*terms)[0] && (*bias)[unmasked].MatchScalarConstant() == 0 &&
         fill_value && std::isinf(*fill_value) &&
         (*bias)[3 - unmasked].MatchScalarConstant() == fill_value;
}

// Removes the fast path that the emitted reduction takes if no cell is NaN.
std::optional<Expr> RemoveNanFreeBranch(const Expr& x) {
  const auto select = MatchElementwise(x, kSelect);
  const auto tested = select ? MatchElementwise((*select)[0], kIsNan) : std::nullopt;
  if (!tested || (*select)[1].cell() != (*select)[2].cell()) return std::nullopt;
  for (const Aggregator aggregator : kPropagatingAggregators) {
    const auto cells = MatchReduction((*select)[1], aggregator);
    const auto fast_cells = MatchReduction((*select)[2], RemoveNanPropagation(aggregator));
    if (!cells || !fast_cells) continue;
    if (cells != fast_cells && !IsAdditiveFormOfSelect(*fast_cells, *cells)) continue;
    const Expr terms(x.graph(), fast_cells->id());
    const Expr& sum = (*tested)[0];
    if (Reduce(Aggregator::kSum, sum.cell(), terms, MakeAxisRange(0, terms.rank())).id() ==
        sum.id())
      return Apply(kCast, x.cell(), {(*select)[1]});
  }
  return std::nullopt;
}

}  // namespace

void SimplifyIdioms(Program& program) {
  Rewriter(program).ApplyRule<ElementwiseOp, ReduceOp>([](const Expr& x) -> std::optional<Expr> {
    for (const auto rule :
         {SimplifyNegation, SimplifyMinMax, SimplifySelectProduct, SimplifyErf, SimplifyRound,
          SimplifyMinMaxReduction, SimplifyPropagatingReduction, RemoveNanFreeBranch}) {
      if (std::optional<Expr> simplified = rule(x)) return simplified;
    }
    return std::nullopt;
  });
}

}  // namespace oi::rewrites
