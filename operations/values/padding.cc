#include "operations/values/padding.h"

#include <algorithm>
#include <ranges>

#include "expression/builder.h"
#include "operations/values/indexing.h"
#include "operations/values/layout.h"
#include "operations/values/selection.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

using enum ScalarOp;

Expr ApplyInDouble(ScalarOp op, std::vector<Expr> operands) {
  return Apply(op, CellType::kDouble, std::move(operands));
}

// Returns the index of each storage position of `layout` among its valid elements.
Expr ComputeElementIndexes(Context& context, const AxisLayout& layout) {
  if (layout.IsCompact()) return Iota(context.graph(), layout.capacity());
  Expr indexes = Number(context.graph(), 0);
  for (const AxisFactor& factor : layout.factors()) {
    const Expr outer =
        ApplyInDouble(kMul, {indexes, context.symbols().BuildRuntimeValue(factor.size)});
    indexes = ApplyInDouble(
        kAdd, {Unsqueeze(outer, {outer.rank()}), BuildElementIndexes(context, factor)});
  }
  return Reshape(indexes, {layout.capacity()});
}

// Whether every element along `axis` is the same, for all documents.
bool IsBroadcastAlong(const Value& x, int axis) {
  const auto varies = [axis](const SymbolicTerm& term) {
    return term.coefficient.VariesAlong(axis);
  };
  return !x.empty() && !x.storage().VariesAlong(axis) && std::ranges::none_of(x.terms(), varies) &&
         !x.axis_layout(axis).HasFactor(AxisFactor::Kind::kDocuments);
}

std::optional<Value> ConvertBatchAxisLayout(const Value& x, int axis, const AxisLayout& target) {
  const BatchSplit from = SplitAtBatchFactor(x.axis_layout(axis));
  const BatchSplit to = SplitAtBatchFactor(target);
  std::optional<Value> result;
  if (const auto progression = MatchDocumentProgression(x);
      progression && AreIdentical(x.size(), target.size())) {
    // It depends on the position alone, so it is the same in every order of the documents.
    const Value positions = IotaAlongAxis(x.WithStorage(x.storage(), {target}), 0);
    return (positions * progression->stride + progression->first).WithType(x.type());
  }
  if (!AreIdentical(from.inner.size(), to.inner.size())) {
    x.symbols().RejectInterleaved(from.inner.size() * to.inner.size());
  }
  if (HaveSameFactors(from.batch, to.batch)) {
    result = ConvertAxisLayout(SplitBatchAxis(x, axis), axis, to.outer);
    if (result) result = ConvertAxisLayout(*result, axis + 2, to.inner);
  }
  if (result) return MergeAxes(*result, axis, axis + 3);
  if (!RequireEqualSizes(x.size(axis), target.size())) return std::nullopt;
  // The sizes are equal, but the documents are interleaved differently.
  x.symbols().ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
}

}  // namespace

Expr ComputeStoragePositions(Context& context, const AxisLayout& layout, Expr indexes) {
  if (layout.IsCompact()) return indexes;
  if (layout.factors().size() == 1)
    return BuildStoragePositions(context, layout.factors()[0], indexes);
  Graph& graph = context.graph();
  Expr positions = Number(graph, 0);
  double stride = 1;
  for (const AxisFactor& factor : layout.factors() | std::views::reverse) {
    const Expr size = context.symbols().BuildRuntimeValue(MaxSize(factor.size, 1));
    const Expr digit = BuildStoragePositions(context, factor, ApplyInDouble(kMod, {indexes, size}));
    positions =
        ApplyInDouble(kAdd, {positions, ApplyInDouble(kMul, {digit, Number(graph, stride)})});
    indexes = ApplyInDouble(kFloor, {ApplyInDouble(kDiv, {indexes, size})});
    stride *= static_cast<double>(factor.capacity);
  }
  return positions;
}

bool HasPadding(const Value& x) {
  return !x.has_static_shape() && std::ranges::any_of(x.layout(), [](const AxisLayout& axis) {
    return axis.HasFactor(AxisFactor::Kind::kBounded);
  });
}

FactoredExpr SplitFactors(const Value& x, const Axes& axes) {
  FactoredExpr result;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::contains(axes, axis)) {
      shape.push_back(x.storage().size(axis));
      continue;
    }
    for (const AxisLayout layout = x.axis_layout(axis);
         const AxisFactor& factor : layout.factors()) {
      result.factor_axes.push_back(static_cast<int>(shape.size()));
      result.factors.push_back(factor);
      shape.push_back(factor.capacity);
    }
  }
  result.expr = Reshape(x.storage(), shape);
  return result;
}

Expr MaskPadding(const FactoredExpr& x, double fill) {
  Expr masked = x.expr;
  Graph& graph = masked.graph();
  for (size_t i = 0; i < x.factors.size(); ++i) {
    const AxisFactor& factor = x.factors[i];
    if (factor.kind != AxisFactor::Kind::kBounded) continue;
    const Expr is_valid = BuildValidityMask(factor);
    masked = Apply(kSelect, DecayCellType(masked.cell()),
                   {Unsqueeze(is_valid, MakeAxisRange(1, masked.rank() - x.factor_axes[i])), masked,
                    Number(graph, fill)});
  }
  return masked;
}

Value MarkValidElements(const Value& x, int axis) {
  const AxisLayout layout = x.axis_layout(axis);
  const Value all_valid = x.MakeScalar(1).WithType(ElementType::kBool);
  Value is_valid = all_valid;
  for (const AxisFactor& factor : layout.factors()) {
    const bool is_bounded = factor.kind == AxisFactor::Kind::kBounded;
    is_valid =
        Unsqueeze(is_valid, -1) && (is_bounded ? all_valid.WithExpr(BuildValidityMask(factor))
                                               : Broadcast(all_valid, {factor.capacity}));
  }
  return Reshape(is_valid, {layout.capacity()});
}

Expr ResizeStorage(const Expr& storage, int axis, int64_t capacity) {
  if (capacity <= storage.size(axis)) return Slice(storage, axis, 0, capacity);
  Shape shape = storage.shape();
  shape[axis] = capacity - shape[axis];
  return oi::Concat({storage, Broadcast(Number(storage.graph(), 0), shape)}, axis);
}

std::optional<Value> ConvertAxisLayout(const Value& x, int axis, const AxisLayout& target) {
  const AxisLayout source = x.axis_layout(axis);
  if (HaveSameFactors(source, target)) return x;
  const bool is_broadcast = IsBroadcastAlong(x, axis);
  if (!is_broadcast && source.HasBatchFactor() && target.HasBatchFactor()) {
    return ConvertBatchAxisLayout(x, axis, target);
  }
  if (!RequireEqualSizes(source.size(), target.size())) return std::nullopt;

  TensorLayout layout = x.layout();
  layout[axis] = target;
  layout[axis].SetBatchKind(AxisFactor::Kind::kCopies);
  const Shape shape = GetStorageShape(layout);
  return TransformStorage(x, std::move(layout), [&](const Expr& storage) {
    if (is_broadcast) return Broadcast(Slice(storage, axis, 0, 1), shape);
    if (source.IsCompact() && target.IsCompact()) {
      return ResizeStorage(storage, axis, target.capacity());
    }
    const Expr indexes = ComputeElementIndexes(x.context(), target);
    return GatherStorage(storage, axis, ComputeStoragePositions(x.context(), source, indexes));
  });
}

Value CompactAxis(const Value& x, int axis) {
  const AxisLayout layout = x.axis_layout(axis);
  if (layout.IsCompact()) return x;
  return *ConvertAxisLayout(x, axis, AxisLayout(layout.size()));
}

Value SplitBatchAxis(const Value& x, int axis) {
  TensorLayout layout = x.layout();
  const BatchSplit split = SplitAtBatchFactor(layout[axis]);
  layout.insert(layout.erase(layout.begin() + axis), {split.outer, split.batch, split.inner});
  return ReshapeStorage(x, std::move(layout));
}

Value RemoveBatchFactors(const Value& x) {
  if (x.has_static_shape()) return x;
  TensorLayout layout;
  for (const AxisLayout& axis : x.layout()) {
    AxisLayout& remaining = layout.emplace_back();
    for (const AxisFactor& factor : axis.factors()) {
      if (!factor.is_batch()) remaining.Append(factor);
    }
  }
  return TransformStorage(x, std::move(layout), std::identity());
}

}  // namespace oi::ops
