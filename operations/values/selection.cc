#include "operations/values/selection.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "expression/builder.h"
#include "operations/values/composite_ops.h"
#include "operations/values/conversion.h"
#include "operations/values/indexing.h"
#include "operations/values/layout.h"
#include "operations/values/padding.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

// Up to this many comparisons, a linear search is cheaper than the gathers of a binary search.
constexpr int64_t kMaxLinearSearchWork = 4096;

// For each storage position of `factor`, the number of valid elements up to and including it.
Value CountValidElements(Context& context, const AxisFactor& factor) {
  return ComputePrefixScan({context, BuildValidityMask(factor), ElementType::kDouble}, 0, operator+,
                           0);
}

}  // namespace

AxisLayout MakeSelectionLayout(const Value& condition) {
  SymbolTable& symbols = condition.symbols();
  const AxisLayout source = condition.axis_layout(0);
  const BatchSplit split = SplitAtBatchFactor(source);
  if (split.inner.HasBatchFactor()) {
    symbols.ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
  }
  const Value is_selected =
      RemoveBatchFactors(ResolveTerms(Convert(condition, ElementType::kBool)));
  AxisLayout selection = split.batch;
  selection.SetBatchKind(AxisFactor::Kind::kDocuments, source.GetSortedIndex());
  if (is_selected.empty()) return AxisLayout(0);

  const Value stored = is_selected.WithExpr(is_selected.storage());
  const Expr mask = Materialize((stored && MarkValidElements(is_selected, 0)).expr());
  const Expr count = Reduce(Aggregator::kSum, CellType::kDouble, mask, {0});
  const bool is_interleaved = !split.batch.is_unit() && !split.outer.is_unit();
  const Size size = symbols.InternCount(count, mask.id(), is_interleaved);
  symbols.ComputeCapacity(size);  // Throws if `condition` depends on the batch.
  selection.Append({.kind = AxisFactor::Kind::kBounded,
                    .size = size,
                    .capacity = source.capacity(),
                    .mask = mask.id()});
  return selection;
}

Value SelectSlices(const Value& x, const Value& condition, const AxisLayout& selection) {
  const Value aligned = *ConvertAxisLayout(x, 0, condition.axis_layout(0));
  TensorLayout layout = aligned.layout();
  layout[0] = selection;
  return ReshapeStorage(aligned, std::move(layout));
}

Value FindNonZeroIndexes(const Value& condition) {
  if (condition.MatchScalarConstant().value_or(0) != 0) {
    return Iota(condition.context(), condition.size());
  }
  if (!condition.is_constant() || !condition.has_static_shape()) {
    return SelectSlices(IotaAlongAxis(condition, 0), condition, MakeSelectionLayout(condition));
  }
  const std::vector<double> cells = condition.KnownNumbers();
  IntList indexes;
  for (int64_t i = 0; i < std::ssize(cells); ++i) {
    if (cells[i] != 0) indexes.push_back(i);
  }
  return condition.MakeIntVector(indexes);
}

Value SelectTensor(const Value& condition, Value then, Value otherwise) {
  SymbolTable& symbols = condition.symbols();
  const bool has_empty = then.empty() || otherwise.empty();
  const bool is_then_empty = then.empty();
  for (int axis = 0; axis < then.rank(); ++axis) {
    if (AreIdentical(then.size(axis), otherwise.size(axis))) continue;
    const AxisLayout selected(symbols.DeriveSize(
        ScalarOp::kSelect,
        {symbols.InternSize(condition.expr()), then.size(axis), otherwise.size(axis)}));
    for (Value* branch : {&then, &otherwise}) {
      const Value compact = CompactAxis(*branch, axis);
      TensorLayout layout = compact.layout();
      layout[axis] = selected;
      *branch = TransformStorage(compact, std::move(layout), [&](const Expr& storage) {
        return ResizeStorage(storage, axis, selected.capacity());
      });
    }
  }
  if (has_empty) return is_then_empty ? otherwise : then;
  return Where(condition, then, otherwise);
}

Expr BuildValidityMask(const AxisFactor& factor) {
  SymbolTable& symbols = factor.size.table();
  Graph& graph = symbols.graph();
  if (factor.mask != kNoNode) return Reshape(Expr(graph, factor.mask), {factor.capacity});
  return Apply(ScalarOp::kLess, CellType::kFloat,
               {Iota(graph, factor.capacity), symbols.BuildRuntimeValue(factor.size)});
}

Expr BuildElementIndexes(Context& context, const AxisFactor& factor) {
  if (factor.mask == kNoNode) return Iota(context.graph(), factor.capacity);
  return Clamp(CountValidElements(context, factor) - 1, 0, factor.capacity - 1).expr();
}

// The position of element k is the number of positions with at most k valid elements up to them.
Expr BuildStoragePositions(Context& context, const AxisFactor& factor, const Expr& indexes) {
  if (factor.mask == kNoNode) return indexes;
  const Value counts = CountValidElements(context, factor);
  const Value k = counts.WithExpr(indexes);
  const auto last = static_cast<double>(factor.capacity - 1);
  if (indexes.size() == 1 || indexes.size() * factor.capacity <= kMaxLinearSearchWork) {
    const Value precedes = (counts <= Unsqueeze(k, -1)).WithType(ElementType::kDouble);
    return Minimum(Squeeze(Sum(precedes, -1), -1), last).expr();
  }
  Value position = k.MakeScalar(0);
  for (uint64_t step = std::bit_floor<uint64_t>(factor.capacity); step > 0; step /= 2) {
    const Value probe = Minimum(position + static_cast<double>(step - 1), last);
    position = Where(GatherValidIndexes(counts, {probe}) <= k, probe + 1, position);
  }
  return Minimum(position, last).expr();
}

}  // namespace oi::ops
