#include "operations/values/concatenation.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "expression/builder.h"
#include "operations/values/conversion.h"
#include "operations/values/elementwise.h"
#include "operations/values/indexing.h"
#include "operations/values/layout.h"
#include "operations/values/padding.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

Value MakeProgression(const Value& like, const DocumentProgression& progression,
                      const Size& count) {
  return Convert(Iota(like.context(), count) * progression.stride + progression.first, like.type());
}

Value SliceBatchAxis(const Value& x, int axis, const Size& start, const Size& count, int64_t step) {
  if (const auto progression = MatchDocumentProgression(x)) {
    return MakeProgression(
        x, {progression->first + progression->stride * start, progression->stride * step}, count);
  }
  // The slice may consist of whole batches, as after two batches were concatenated.
  const BatchSplit split = SplitAtBatchFactor(x.axis_layout(axis));
  const Size batch_stride = split.batch.size() * split.inner.size();
  const std::optional<Size> outer_start = DivideExactly(start, batch_stride);
  const std::optional<Size> outer_count = DivideExactly(count, batch_stride);
  if (outer_start && outer_count && step == 1) {
    return MergeAxes(Slice(SplitBatchAxis(x, axis), axis, *outer_start, *outer_count), axis,
                     axis + 3);
  }
  if (HasBatchSymbol(count)) {
    x.symbols().ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
  }
  return Take(x, Iota(x.context(), count) * static_cast<double>(step) + start, axis);
}

// Returns the progression that `parts` form, if they are one followed by its next element.
std::optional<Value> ExtendProgression(const std::vector<Value>& parts) {
  const auto progression = MatchDocumentProgression(parts[0]);
  if (!progression || parts.size() != 2 || !IsSizeTensor(parts[1])) return std::nullopt;
  const Size count = parts[0].size();
  if (!AreIdentical(parts[1].ToSizes(), {progression->first + progression->stride * count})) {
    return std::nullopt;
  }
  return MakeProgression(parts[0], *progression, count + 1);
}

Value ConcatBatches(std::vector<Value> parts, int axis) {
  if (std::optional<Value> progression = ExtendProgression(parts)) return *progression;
  const BatchSplit first = SplitAtBatchFactor(parts[0].axis_layout(axis));
  for (Value& part : parts) {
    const BatchSplit split = SplitAtBatchFactor(part.axis_layout(axis));
    if (split.batch.is_unit() || !HaveSameFactors(split.batch, first.batch) ||
        !AreIdentical(split.inner.size(), first.inner.size())) {
      part.symbols().ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
    }
    part = SplitBatchAxis(part, axis);
  }
  return MergeAxes(Concat(parts, axis), axis, axis + 3);
}

// `parts` differ only along `axis`, where they have no batch factor.
Value ConcatAligned(std::vector<Value> parts, int axis, TensorLayout layout) {
  SymbolTable& symbols = parts[0].symbols();
  // The padding of all parts except the last lies between valid elements.
  struct Gap {
    Size start;
    Size length;
  };
  std::vector<Gap> gaps;
  Size total;
  for (Value& part : parts) {
    part = CompactAxis(part, axis);
    const Size size = part.size(axis);
    total = total + size;
    if (!size.is_static() && &part != &parts.back()) {
      gaps.push_back({total, part.storage().size(axis) - size});
    }
  }
  layout[axis] = AxisLayout(total);
  const int64_t capacity = layout[axis].capacity();
  return CombineStorage(parts, std::move(layout), [&](const std::vector<Expr>& storage) {
    const Expr joined = Concat(storage, axis);
    if (gaps.empty()) return ResizeStorage(joined, axis, capacity);
    const Value indexes = Iota(parts[0].context(), capacity).WithType(ElementType::kDouble);
    Value positions = indexes;
    for (const Gap& gap : gaps) {
      const Value length = indexes.WithExpr(symbols.BuildRuntimeValue(gap.length));
      positions = positions + Where(indexes >= gap.start, length, 0);
    }
    return GatherStorage(joined, axis, positions.expr());
  });
}

}  // namespace

Value Slice(const Value& x, int64_t axis, const Size& start, const Size& count, int64_t step) {
  const int along = x.NormalizeAxis(axis);
  if (x.has_static_shape() && x.terms().empty() && start.is_static() && count.is_static()) {
    return x.WithExpr(Slice(x.storage(), along, start, count, step));
  }
  if (step == 1 && AreIdentical(start, 0) && AreIdentical(count, x.size(along))) return x;
  if (x.axis_layout(along).HasBatchFactor() || HasBatchSymbol(start)) {
    return SliceBatchAxis(x, along, start, count, step);
  }
  const Value source = CompactAxis(x, along);
  TensorLayout layout = source.layout();
  layout[along] = AxisLayout(count);
  if (layout[along].HasBatchFactor()) {
    x.symbols().ThrowBatchDependence(BatchDependence::Kind::kBatchSize);
  }
  const int64_t capacity = layout[along].capacity();
  return TransformStorage(source, std::move(layout), [&](const Expr& storage) {
    if (start.is_static() && (step > 0 || count.is_static())) {
      const int64_t end = count.is_static() ? 0 : start.constant() + (capacity - 1) * step + 1;
      return Slice(ResizeStorage(storage, along, std::max(end, storage.size(along))), along, start,
                   capacity, step);
    }
    const Value steps = Iota(x.context(), capacity).WithType(ElementType::kDouble);
    return GatherStorage(storage, along, (steps * static_cast<double>(step) + start).expr());
  });
}

Value Reverse(const Value& x, int64_t axis) {
  return Slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
}

Value SliceAt(const Value& x, int64_t axis, const Size& index) {
  return Squeeze(Slice(x, axis, index, 1), axis);
}

std::vector<Value> Split(const Value& x, int64_t axis, const SizeList& sizes) {
  std::vector<Value> parts;
  Size start;
  for (const Size& size : sizes) {
    if (IsAlwaysLess(size, 0) || IsAlwaysLess(x.size(axis) - start, size)) break;
    parts.push_back(Slice(x, axis, start, size));
    start = start + size;
  }
  if (parts.size() != sizes.size() || !RequireEqualSizes(start, x.size(axis))) {
    ThrowInvalidInput("split sizes must be non-negative and sum to the axis size {}, got {}",
                      x.size(axis), ToString(sizes));
  }
  return parts;
}

Value Concat(const std::vector<Value>& parts, int64_t axis) {
  if (parts.empty()) ThrowInvalidInput("concatenation requires at least 1 tensor, got 0");
  // Exporters use a tensor of shape [0] as the initial value for a concatenation of any rank.
  const auto is_empty_vector = [](const Value& part) { return part.rank() == 1 && part.empty(); };
  const auto found = std::ranges::find_if_not(parts, is_empty_vector);
  const Value& first = found == parts.end() ? parts[0] : *found;
  const int along = first.NormalizeAxis(axis);

  std::vector<Value> joined;
  for (const Value& part : parts) {
    if (is_empty_vector(part) && first.rank() > 1) continue;
    SizeList expected = first.shape();
    if (part.rank() == first.rank()) expected[along] = part.size(along);
    if (!std::ranges::equal(part.shape(), expected, RequireEqualSizes) ||
        part.type() != first.type()) {
      ThrowInvalidInput(
          "cannot concatenate {}{} and {}{} along axis {}: the types and all other axes must match",
          ToString(first.type()), ToString(first.shape()), ToString(part.type()),
          ToString(part.shape()), along);
    }
    if (!AreIdentical(part.size(along), 0)) joined.push_back(part);
  }
  if (joined.size() <= 1) return joined.empty() ? first : joined[0];
  const auto has_batch = [along](const Value& x) { return x.axis_layout(along).HasBatchFactor(); };
  if (std::ranges::any_of(joined, has_batch)) return ConcatBatches(std::move(joined), along);

  const TensorLayout layout = AlignOperands(joined, along);
  const Value result = ConcatAligned(std::move(joined), along, layout);
  return PairsDocuments(result.symbols(), layout) ? MakeBatchPlaceholder(result, result.range())
                                                  : result;
}

Value Stack(const std::vector<Value>& parts, int64_t axis) {
  std::vector<Value> unsqueezed;
  for (const Value& part : parts) unsqueezed.push_back(Unsqueeze(part, axis));
  return Concat(unsqueezed, axis);
}

Value Pad(const Value& x, int64_t axis, const Size& before, const Size& after, ValueOrScalar fill) {
  if (AreIdentical(before, 0) && AreIdentical(after, 0)) return x;
  const auto make_padding = [&](const Size& amount) {
    SizeList shape = x.shape();
    shape[x.NormalizeAxis(axis)] = MaxSize(amount, 0);
    return Broadcast(fill.value != nullptr ? *fill.value : x.MakeScalar(fill.number), shape);
  };
  const Value padded = Concat({make_padding(before), x, make_padding(after)}, axis);
  const Size min_pad = 0 - padded.size(axis);
  if (IsAlwaysLess(before, min_pad) || IsAlwaysLess(after, min_pad) ||
      IsAlwaysLess(x.size(axis) + before + after, 0)) {
    ThrowInvalidInput("pads {} and {} result in a negative size for axis {} of size {}", before,
                      after, axis, x.size(axis));
  }
  return Slice(padded, axis, MaxSize(0 - before, 0), x.size(axis) + before + after);
}

}  // namespace oi::ops
