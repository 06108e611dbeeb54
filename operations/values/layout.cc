#include "operations/values/layout.h"

#include <algorithm>

#include "base/error.h"
#include "expression/builder.h"
#include "operations/values/padding.h"
#include "operations/values/selection.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

// Whether the builder alone can transform `x`.
bool IsPlain(const Value& x) { return x.has_static_shape() && x.terms().empty(); }

// Returns the index of each element of an axis with this layout.
Value MakeIndexes(Context& context, const AxisLayout& axis) {
  const auto make_digits = [&](const AxisFactor& factor) {
    AxisLayout layout;
    layout.Append(factor);
    layout.SetBatchKind(AxisFactor::Kind::kDocuments, factor.sorted_index);
    const Value digits(context, BuildElementIndexes(context, factor), ElementType::kInt64);
    const Value stored = digits.WithStorage(digits.storage(), {layout});
    return factor.is_batch() ? stored + Size(GetDocumentIndex(context.symbols(), layout)) : stored;
  };
  if (axis.is_unit()) return make_digits({.size = 1});
  Value indexes = make_digits(axis.factors()[0]);
  for (const AxisFactor& factor : axis.factors().subspan(1)) {
    indexes = MergeAxes(Unsqueeze(indexes * factor.size, 1) + make_digits(factor), 0, 2);
  }
  return indexes;
}

}  // namespace

Value Reshape(const Value& x, const SizeList& shape) {
  if (IsPlain(x) && shape.is_static()) return x.WithExpr(Reshape(x.storage(), shape.ToShape()));
  const Size element_count = CountElements(shape);
  if (!x.empty()) {
    if (auto layout = SplitAxisLayout(MergeAxisLayouts(x.layout()), shape)) {
      return ReshapeStorage(x, *std::move(layout));
    }
  }
  std::optional<Value> flat;
  TensorLayout layout;
  if (RequireEqualSizes(x.size(), element_count)) {
    layout = MakeTensorLayout(shape);
    flat = ConvertAxisLayout(MergeAxes(x, 0, x.rank()), 0, MergeAxisLayouts(layout));
  }
  if (!flat) {
    ThrowInvalidInput("cannot reshape {} to {}", ToString(x.shape()), ToString(shape));
  }
  if (flat->axis_layout(0).HasFactor(AxisFactor::Kind::kDocuments)) {
    for (AxisLayout& axis : layout)
      axis.SetBatchKind(AxisFactor::Kind::kDocuments, flat->axis_layout(0).GetSortedIndex());
  }
  return ReshapeStorage(*flat, std::move(layout));
}

Value Broadcast(const Value& x, const SizeList& shape) {
  if (IsPlain(x) && shape.is_static()) return x.WithExpr(Broadcast(x.storage(), shape.ToShape()));
  const int added_rank = static_cast<int>(shape.size()) - x.rank();
  bool is_valid = added_rank >= 0;
  TensorLayout layout;
  for (int axis = 0; is_valid && axis < std::ssize(shape); ++axis) {
    const AxisLayout source = axis < added_rank ? AxisLayout() : x.axis_layout(axis - added_rank);
    is_valid = source.is_unit() || RequireEqualSizes(source.size(), shape[axis]);
    layout.push_back(source.is_unit() ? AxisLayout(shape[axis]) : source);
  }
  if (!is_valid) {
    ThrowInvalidInput("cannot broadcast {} to {}", ToString(x.shape()), ToString(shape));
  }
  const Shape storage_shape = GetStorageShape(layout);
  return TransformStorage(x, std::move(layout),
                          [&](const Expr& storage) { return Broadcast(storage, storage_shape); });
}

Value Expand(const Value& x, const SizeList& shape) {
  if (x.has_static_shape() && shape.is_static()) {
    return Broadcast(x, BroadcastShapes(x.storage().shape(), shape.ToShape()));
  }
  SizeList result = shape;
  while (std::ssize(result) < x.rank()) result.insert(result.begin(), 1);
  for (int axis = -x.rank(); axis < 0; ++axis) {
    Size& size = result.end()[axis];
    // A static axis is compatible with two values of a run-time size, which a check cannot express.
    const bool is_fixed = x.size(axis).is_static() && x.size(axis) != 1 && !HasBatchSymbol(size);
    if (is_fixed ? static_cast<int64_t>(size) == 1 : AreIdentical(size, 1)) size = x.size(axis);
  }
  return Broadcast(x, result);
}

Value Transpose(const Value& x, const Axes& permutation) {
  const Value plain = x.WithExpr(Transpose(x.storage(), permutation));
  if (IsPlain(x)) return plain;
  TensorLayout layout;
  for (const int axis : permutation) layout.push_back(x.axis_layout(axis));
  return TransformStorage(x, std::move(layout),
                          [&](const Expr& storage) { return Transpose(storage, permutation); });
}

Value MoveAxis(const Value& x, int64_t from, int64_t to) {
  Axes permutation = GetAllAxes(x);
  permutation.Erase(x.NormalizeAxis(from));
  permutation.insert(permutation.begin() + x.NormalizeAxis(to), x.NormalizeAxis(from));
  return Transpose(x, permutation);
}

Value Unsqueeze(const Value& x, const AxisList& axes) {
  if (axes.axes.empty()) return x;
  Axes added = axes.Normalize(x.rank() + static_cast<int>(axes.axes.size()));
  const Value plain = x.WithExpr(Unsqueeze(x.storage(), added));
  if (IsPlain(x)) return plain;
  TensorLayout layout = x.layout();
  std::ranges::sort(added);
  for (const int axis : added) layout.emplace(layout.begin() + axis);
  return TransformStorage(x, std::move(layout),
                          [&](const Expr& storage) { return Unsqueeze(storage, added); });
}

Value Squeeze(const Value& x, const AxisList& axes) {
  const Axes removed = axes.Normalize(x.rank());
  if (IsPlain(x)) return x.WithExpr(Squeeze(x.storage(), removed));
  Value source = x;
  TensorLayout layout;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::contains(removed, axis)) {
      layout.push_back(x.axis_layout(axis));
    } else if (const std::optional<Value> unit = ConvertAxisLayout(source, axis, {})) {
      source = *unit;
    } else {
      ThrowInvalidInput("cannot squeeze axis {} of shape {}, whose size is not 1", axis,
                        ToString(x.shape()));
    }
  }
  return TransformStorage(source, std::move(layout),
                          [&](const Expr& storage) { return Squeeze(storage, removed); });
}

Value ReshapeToScalar(const Value& x, const std::string& description) {
  if (!RequireEqualSizes(x.size(), 1)) {
    ThrowInvalidInput("{} must have exactly 1 element, got shape {}", description,
                      ToString(x.shape()));
  }
  return Reshape(x, {});
}

Value MergeAxes(const Value& x, int first, int end) {
  if (first < 0 || first > end || end > x.rank())
    ThrowInvalidInput("cannot merge axes [{}, {}) of a tensor of rank {}", first, end, x.rank());
  TensorLayout layout = x.layout();
  const AxisLayout merged = MergeAxisLayouts(std::span(layout).subspan(first, end - first));
  layout.insert(layout.erase(layout.begin() + first, layout.begin() + end), merged);
  return ReshapeStorage(x, std::move(layout));
}

Value SplitAxis(const Value& x, int64_t axis, int64_t part_count) {
  const int normalized_axis = x.NormalizeAxis(axis);
  const std::optional<Size> part_size = DivideExactly(x.size(normalized_axis), part_count);
  if (part_count < 1 || !part_size) {
    ThrowInvalidInput("axis {} of shape {} is not divisible into {} equal parts", normalized_axis,
                      ToString(x.shape()), part_count);
  }
  SizeList shape = x.shape();
  shape[normalized_axis] = *part_size;
  shape.insert(shape.begin() + normalized_axis, part_count);
  return Reshape(x, shape);
}

Value RepeatInterleave(const Value& x, int64_t axis, int64_t repeat_count) {
  if (repeat_count == 1) return x;
  const int normalized_axis = x.NormalizeAxis(axis);
  SizeList shape = x.shape();
  shape.insert(shape.begin() + normalized_axis + 1, repeat_count);
  return MergeAxes(Broadcast(Unsqueeze(x, normalized_axis + 1), shape), normalized_axis,
                   normalized_axis + 2);
}

Value ReshapeAlongAxis(const Value& vector, int64_t axis, int rank) {
  TensorLayout layout(rank);
  layout[Value::NormalizeAxis(axis, rank)] = MergeAxisLayouts(vector.layout());
  return ReshapeStorage(vector, std::move(layout));
}

Value Iota(Context& context, const Size& size) { return MakeIndexes(context, AxisLayout(size)); }

Value IotaAlongAxis(const Value& x, int64_t axis) {
  return ReshapeAlongAxis(MakeIndexes(x.context(), x.axis_layout(axis)), axis, x.rank());
}

}  // namespace oi::ops
