#include "engine/steps/matmul/gemm_loops.h"

#include <algorithm>

#include "expression/expr.h"

namespace oi {

void SetStrides(int buffer, const Operand& operand, const View& view, GemmLoops& loops,
                GemmLoop& documents) {
  const Strides strides = ComputeLoopStrides(operand, view.strides, loops.size());
  for (size_t axis = 0; axis < loops.size(); ++axis) loops[axis].strides[buffer] = strides[axis];
  documents.strides[buffer] = view.document_stride;
}

void ApplyExtent(const Operand& operand, int first, int end, StepBuilder& builder,
                 GemmLoops& loops) {
  for (int dimension = 0; dimension < std::ssize(operand.axes); ++dimension) {
    const int axis = operand.axes[dimension];
    if (axis < first || axis >= end) continue;
    if (const std::optional<Extent> extent = builder.GetExtent(operand.node, dimension)) {
      loops[axis].extent = std::make_shared<Extent>(*extent);
    }
  }
}

void ApplyLoopExtents(NodeId id, int first, int end, StepBuilder& builder, GemmLoops& loops) {
  ApplyExtent({id, MakeAxisRange(0, end)}, first, end, builder, loops);
}

std::pair<Operand, View> ReadWithInnermostAxis(const Operand& operand, int innermost, CellType cell,
                                               StepBuilder& builder) {
  Axes order = MakeAxisRange(0, static_cast<int>(operand.axes.size()));
  std::ranges::sort(order, {}, [&](int dimension) {
    return std::pair(operand.axes[dimension] == innermost, operand.axes[dimension]);
  });
  const View view = builder.GetReadView(operand.node);
  Operand ordered{operand.node};
  View from = view;
  Shape shape;
  Extents extents;
  for (const int dimension : order) {
    from.strides[shape.size()] = view.strides[dimension];
    shape.push_back(builder.graph()[operand.node].shape[dimension]);
    extents.push_back(builder.GetExtent(operand.node, dimension));
    ordered.axes.push_back(operand.axes[dimension]);
  }
  return {ordered, builder.EnsureRowMajor(from, shape, cell, extents)};
}

GemmLoops MergeGemmLoops(GemmLoops loops) {
  for (size_t outer = loops.size(); outer-- > 0;) {
    for (GemmLoop& inner : loops) {
      if (&inner == &loops[outer] || !inner.CanMergeWithOuter(loops[outer])) continue;
      inner.MergeWithOuter(loops[outer]);
      loops.erase(loops.begin() + static_cast<ptrdiff_t>(outer));
      break;
    }
  }
  return loops;
}

GemmLoopNest MakeGemmLoopNest(const GemmLoops& loops, int64_t block_size,
                              std::initializer_list<int> invariant_buffers) {
  GemmLoopNest nest{.outer = MergeGemmLoops(loops)};
  const auto get_row_count = [&](const GemmLoop& loop) {
    const auto varies = [&](int buffer) { return loop.strides[buffer] != 0; };
    return std::ranges::any_of(invariant_buffers, varies) ? 0 : loop.GetMaxTripCount(block_size);
  };
  const auto rows = std::ranges::max_element(nest.outer, {}, get_row_count);
  if (rows != nest.outer.end() && get_row_count(*rows) > 0) {
    nest.rows = *rows;
    nest.outer.erase(rows);
  }
  return nest;
}

}  // namespace oi
