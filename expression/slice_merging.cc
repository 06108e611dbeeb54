#include "expression/slice_merging.h"

#include <algorithm>
#include <numeric>

#include "expression/builder.h"

namespace oi {

StridedView::StridedView(const Expr& x) : source(x.id()), op{0, x.strides()} {
  const auto* view = x.node().As<StridedViewOp>();
  if (view == nullptr) return;
  source = x.node().operands[0].node;
  op.offset = view->offset;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.VariesAlong(axis)) op.strides[axis] = view->strides[x.dimensions()[axis]];
  }
}

std::optional<MergedSlices> MergeSlices(std::span<const Expr> slices) {
  const Expr& first = slices[0];
  StridedView common(first);
  MergedSlices merged;
  for (const Expr& slice : slices) {
    const StridedView view(slice);
    if (view.source != common.source || view.op.strides != common.op.strides ||
        slice.shape() != first.shape()) {
      return std::nullopt;
    }
    merged.indexes.push_back(view.op.offset);
  }

  auto [low, high] = std::ranges::minmax(merged.indexes);
  int64_t step = 0;
  for (const int64_t index : merged.indexes) step = std::gcd(step, index - low);
  // For scalar slices, the view covers the entire node, so that other slices of it share the view.
  if (first.node().rank() == 0) {
    low = 0;
    high = first.graph()[common.source].size() - 1;
  }
  if (first.node().rank() == 0 || step == 0) step = 1;
  for (int64_t& index : merged.indexes) index = (index - low) / step;

  Shape shape = first.shape();
  shape.push_back((high - low) / step + 1);
  common.op.offset = low;
  common.op.strides.push_back(step);
  merged.cells = MakeStridedView(first.graph(), common.source, shape, common.op);
  return merged;
}

}  // namespace oi
