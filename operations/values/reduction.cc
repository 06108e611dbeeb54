#include "operations/values/reduction.h"

#include <algorithm>
#include <array>
#include <utility>

#include "expression/builder.h"
#include "operations/values/concatenation.h"
#include "operations/values/elementwise.h"
#include "operations/values/layout.h"
#include "operations/values/padding.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

using enum AxisFactor::Kind;

TensorLayout ReduceLayout(TensorLayout layout, const Axes& axes) {
  for (const int axis : axes) layout[axis] = {};
  return layout;
}

bool HasFactorOnAxes(const TensorLayout& layout, const Axes& axes, AxisFactor::Kind kind) {
  return std::ranges::any_of(axes, [&](int axis) { return layout[axis].HasFactor(kind); });
}

// Whether reducing `axes` for one document differs from reducing them for a batch. The rows of a
// query input are copies of one row, and reducing them is defined as reducing that row.
bool ReducesBatch(Aggregator aggregator, Stage stage, const TensorLayout& layout,
                  const Axes& axes) {
  if (stage == Stage::kQuery) return false;
  const bool counts_copies = aggregator == Aggregator::kSum || aggregator == Aggregator::kProd;
  return HasFactorOnAxes(layout, axes, kDocuments) ||
         (counts_copies && HasFactorOnAxes(layout, axes, kCopies));
}

// Returns the reduction over a batch, given the reduction `per_document` over each document.
Value ReduceOverBatch(Aggregator aggregator, const Value& per_document) {
  const ValueRange range = per_document.range();
  SymbolTable& symbols = per_document.symbols();
  // A total count can be the size of an axis; see SymbolTable::IsSumOverDocuments.
  if (aggregator == Aggregator::kSum && range.integral && range.IsWithin(0, 0x1p31) &&
      per_document.has_static_shape() && per_document.storage().size() == 1 &&
      !symbols.in_batch_loop()) {
    const Size total = Size(symbols.batch_size()) * symbols.InternSize(per_document.storage());
    return MakeSizeTensor(per_document.context(), per_document.storage().shape(), {&total, 1})
        .WithType(per_document.type());
  }
  const ValueRange batch_range = InferRange(aggregator, range, SymbolTable::kMaxBatchSize);
  return MakeBatchPlaceholder(per_document, UnionRanges(range, batch_range));
}

// The product of the elements of a shape is a size again.
Value ReduceSizeTensor(ScalarOp op, Value x, const Axes& axes) {
  for (const int axis : axes) {
    Value result = Slice(x, axis, 0, 1);
    for (int64_t i = 1; i < x.size(axis); ++i) {
      result = ApplyElementwise(op, x.cell(), {result, Slice(x, axis, i, 1)});
    }
    x = result;
  }
  return x;
}

std::optional<ScalarOp> GetCombiningOp(Aggregator aggregator) {
  if (aggregator == Aggregator::kSum) return ScalarOp::kAdd;
  if (aggregator == Aggregator::kProd) return ScalarOp::kMul;
  if (aggregator == Aggregator::kMax) return ScalarOp::kMax;
  if (aggregator == Aggregator::kMin) return ScalarOp::kMin;
  return std::nullopt;
}

Expr ReducePadded(Aggregator aggregator, const Value& x, const Axes& axes) {
  const FactoredExpr factored = SplitFactors(x, axes);
  const Aggregator masked_aggregator =
      aggregator == Aggregator::kAvg ? Aggregator::kSum : aggregator;
  const Expr result =
      Reduce(masked_aggregator, x.cell(),
             MaskPadding(factored, GetReductionIdentity(masked_aggregator)), factored.factor_axes);
  if (aggregator != Aggregator::kAvg) return result;
  Size count = 1;
  for (const AxisFactor& factor : factored.factors) {
    if (!factor.is_batch()) count = count * factor.size;
  }
  return Apply(ScalarOp::kDiv, x.cell(), {result, x.symbols().BuildRuntimeValue(count)});
}

}  // namespace

Value ReduceAxes(Aggregator aggregator, const Value& x, const Axes& axes) {
  if (!x.terms().empty()) {
    const std::optional<ScalarOp> op = GetCombiningOp(aggregator);
    if (op && IsSizeTensor(x)) return ReduceSizeTensor(*op, x, axes);
    return ReduceAxes(aggregator, ResolveTerms(x), axes);
  }
  if (x.has_static_shape()) return x.WithExpr(Reduce(aggregator, x.cell(), x.storage(), axes));
  const TensorLayout layout = x.layout();
  TensorLayout reduced = ReduceLayout(layout, axes);
  const Expr storage = HasFactorOnAxes(layout, axes, kBounded)
                           ? Reshape(ReducePadded(aggregator, x, axes), GetStorageShape(reduced))
                           : Reduce(aggregator, x.cell(), x.storage(), axes);
  const Value result = x.WithStorage(storage, std::move(reduced));
  return ReducesBatch(aggregator, x.storage().stage(), layout, axes)
             ? ReduceOverBatch(aggregator, result)
             : result;
}

Value ContractAxes(const Value& a, const Value& b, const Axes& axes) {
  std::array operands = {ResolveTerms(a), ResolveTerms(b)};
  auto& [x, y] = operands;
  if (x.has_static_shape() && y.has_static_shape()) {
    return x.WithExpr(Contract(x.cell(), x.storage(), y.storage(), axes));
  }
  const TensorLayout layout = AlignOperands(operands);
  TensorLayout reduced = ReduceLayout(layout, axes);
  Expr storage;
  if (HasFactorOnAxes(layout, axes, kBounded)) {
    // Both are masked, since zero times a NaN in the other's padding is not zero.
    const auto split_factors = [&](const Value& operand) {
      const Expr broadcast = Broadcast(operand.storage(), GetStorageShape(layout));
      return SplitFactors(operand.WithStorage(broadcast, layout), axes);
    };
    const FactoredExpr left = split_factors(x);
    storage = Reshape(Contract(x.cell(), MaskPadding(left, 0), MaskPadding(split_factors(y), 0),
                               left.factor_axes),
                      GetStorageShape(reduced));
  } else {
    storage = Contract(x.cell(), x.storage(), y.storage(), axes);
  }
  const Value result = x.WithStorage(storage, std::move(reduced));
  const Stage stage = std::max(x.storage().stage(), y.storage().stage());
  const bool depends_on_batch =
      PairsDocuments(x.symbols(), layout) || ReducesBatch(Aggregator::kSum, stage, layout, axes);
  return depends_on_batch ? MakeBatchPlaceholder(result, {.integral = result.range().integral})
                          : result;
}

Value SortRank(const Value& x, int axis, bool descending) {
  const Value keys = CompactAxis(ResolveTerms(x), axis);
  const AxisLayout layout = keys.axis_layout(axis);
  if (layout.HasBatchFactor()) {
    x.symbols().ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
  }
  // The sort is stable, so padding with the value that sorts last follows all valid elements.
  const double last_value = descending ? -kInfinity : kNan;
  const Expr masked =
      layout.is_static()
          ? keys.storage()
          : Reshape(MaskPadding(SplitFactors(keys, {axis}), last_value), keys.storage().shape());
  return keys.WithStorage(SortRank(masked, axis, descending)).WithType(ElementType::kInt64);
}

Value TransformTrailingAxes(const Value& x, int leading_rank,
                            absl::FunctionRef<Expr(const Expr&)> build) {
  if (x.has_static_shape()) return x.WithExpr(build(x.expr()));
  const SizeList shape = x.shape();
  SizeList(shape.begin() + leading_rank, shape.end()).ToShape();
  const Expr result = build(ResolveTerms(x).storage());
  TensorLayout layout = x.layout();
  layout.resize(leading_rank);
  for (int axis = leading_rank; axis < result.rank(); ++axis)
    layout.emplace_back(result.size(axis));
  return x.WithStorage(result, std::move(layout));
}

}  // namespace oi::ops
