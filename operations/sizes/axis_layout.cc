#include "operations/sizes/axis_layout.h"

#include <algorithm>
#include <numeric>

#include "operations/sizes/symbol_table.h"

namespace oi::ops {
namespace {

using FactorKind = AxisFactor::Kind;

AxisFactor MakeStaticFactor(int64_t size) {
  return {FactorKind::kStatic, size, CountCells({size})};
}

}  // namespace

AxisLayout::AxisLayout(const Size& size, FactorKind batch_kind) {
  if (size.is_static()) {
    Append(MakeStaticFactor(size));
    return;
  }
  SymbolTable& table = size.table();
  const Size batch_size(table.batch_size());
  // batch + 1 is the size of a list of row offsets with its end appended.
  if (AreIdentical(size - size.constant(), batch_size)) {
    Append({batch_kind, size, 1});
  } else if (const std::optional<Size> per_document = DivideExactly(size, batch_size)) {
    Append({batch_kind, batch_size, 1});
    Append(AxisLayout(*per_document, batch_kind));
  } else if (const int64_t capacity = table.ComputeCapacity(size); InferRange(size).low < 0) {
    // A negative size is an error in ONNX. Without this bound, a product of two could be any size.
    Append(AxisLayout(MaxSize(size, 0), batch_kind));
  } else {
    // The common divisor is a separate factor, so that a reshape can split it off.
    int64_t divisor = std::gcd(capacity, size.constant() % std::max<int64_t>(capacity, 1));
    for (const Size::Term& term : size.terms()) divisor = std::gcd(divisor, term.coefficient);
    if (capacity > 0) {
      Append({FactorKind::kBounded, *DivideExactly(size, divisor), capacity / divisor});
    }
    Append(MakeStaticFactor(capacity > 0 ? divisor : 0));
  }
}

Size AxisLayout::size() const {
  Size product = 1;
  for (const AxisFactor& factor : factors_) product = product * factor.size;
  return product;
}

int64_t AxisLayout::capacity() const {
  Shape capacities;
  for (const AxisFactor& factor : factors_) capacities.push_back(factor.capacity);
  return CountCells(capacities);
}

bool AxisLayout::is_static() const {
  return is_unit() || (factors_.size() == 1 && factors_[0].kind == FactorKind::kStatic);
}

bool AxisLayout::HasFactor(FactorKind kind) const {
  return std::ranges::contains(factors_, kind, &AxisFactor::kind);
}

bool AxisLayout::HasBatchFactor() const {
  return std::ranges::any_of(factors_, &AxisFactor::is_batch);
}

bool AxisLayout::IsCompact() const {
  bool has_outer_factor = false;
  for (const AxisFactor& factor : factors_) {
    if (factor.kind == FactorKind::kBounded && (has_outer_factor || factor.mask != kNoNode))
      return false;
    has_outer_factor |= !factor.is_batch();
  }
  return true;
}

void AxisLayout::Append(const AxisFactor& factor) {
  const bool is_static_factor = factor.kind == FactorKind::kStatic;
  if (is_static_factor && factor.capacity == 1) return;
  if (factor.capacity == 0 || (!is_unit() && factors_[0].capacity == 0)) {
    factors_ = {MakeStaticFactor(0)};
  } else if (is_static_factor && !is_unit() && factors_.back().kind == FactorKind::kStatic) {
    factors_.back() = MakeStaticFactor(CountCells({factors_.back().capacity, factor.capacity}));
  } else {
    factors_.push_back(factor);
  }
}

void AxisLayout::Append(const AxisLayout& inner) {
  for (const AxisFactor& factor : inner.factors_) Append(factor);
}

void AxisLayout::SetBatchKind(FactorKind kind, const Symbol* sorted_index) {
  for (AxisFactor& factor : factors_) {
    if (factor.is_batch()) factor = {kind, factor.size, factor.capacity, kNoNode, sorted_index};
  }
}

const Symbol* AxisLayout::GetSortedIndex() const {
  const auto batch = std::ranges::find_if(factors_, &AxisFactor::is_batch);
  return batch == factors_.end() ? nullptr : batch->sorted_index;
}

BatchSplit SplitAtBatchFactor(const AxisLayout& axis) {
  BatchSplit split;
  for (const AxisFactor& factor : axis.factors()) {
    (!split.batch.is_unit() ? split.inner
     : factor.is_batch()    ? split.batch
                            : split.outer)
        .Append(factor);
  }
  return split;
}

bool HaveSameFactors(const AxisLayout& a, const AxisLayout& b) {
  return std::ranges::equal(a.factors(), b.factors(), [](const AxisFactor& x, const AxisFactor& y) {
    return x.capacity == y.capacity && x.mask == y.mask && AreIdentical(x.size, y.size) &&
           (x.kind != y.kind || x.sorted_index == y.sorted_index);
  });
}

TensorLayout MakeTensorLayout(const SizeList& sizes) {
  TensorLayout layout;
  layout.reserve(sizes.size());
  for (const Size& size : sizes) layout.emplace_back(size);
  return layout;
}

Shape GetStorageShape(const TensorLayout& layout) {
  Shape shape;
  for (const AxisLayout& axis : layout) shape.push_back(axis.capacity());
  return shape;
}

AxisLayout MergeAxisLayouts(std::span<const AxisLayout> axes) {
  AxisLayout merged;
  for (const AxisLayout& axis : axes) merged.Append(axis);
  return merged;
}

std::optional<TensorLayout> SplitAxisLayout(const AxisLayout& axis, const SizeList& sizes) {
  // The unassigned factors, with the next one at the back.
  SmallVector<AxisFactor> pending(axis.factors().rbegin(), axis.factors().rend());
  TensorLayout layout(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    for (Size remaining = sizes[i]; !AreIdentical(remaining, 1);) {
      if (pending.empty()) return std::nullopt;
      AxisFactor& next = pending.back();
      if (const std::optional<Size> quotient = DivideExactly(remaining, next.size)) {
        layout[i].Append(next);
        remaining = *quotient;
        pending.pop_back();
      } else if (next.kind == FactorKind::kStatic && remaining.is_static() && remaining > 0 &&
                 next.capacity % remaining.constant() == 0) {
        layout[i].Append(MakeStaticFactor(remaining));
        next = MakeStaticFactor(next.capacity / remaining.constant());
        remaining = 1;
      } else {
        return std::nullopt;
      }
    }
  }
  for (const AxisLayout& part : layout) {
    if (!part.is_static() && !part.HasBatchFactor())
      part.size().table().RejectInterleaved(part.size());
  }
  return pending.empty() ? std::optional(std::move(layout)) : std::nullopt;
}

}  // namespace oi::ops
