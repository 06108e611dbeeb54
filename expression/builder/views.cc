#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/error.h"
#include "expression/builder.h"
#include "expression/builder/iteration_space.h"

namespace oi {
namespace {

// Converts `op`, a view of a row-major buffer of shape `source`, to the same view of a buffer with
// the strides `layout`.
std::optional<StridedViewOp> ConvertToLayout(const StridedViewOp& op, const Shape& shape,
                                             const Shape& source, const Strides& layout) {
  if (layout == ComputeRowMajorStrides(source)) return op;
  const auto indexes = DelinearizeIndexes(op, shape, source);
  if (!indexes) return std::nullopt;
  return LinearizeIndexes(*indexes, layout, shape.size());
}

bool IsInBounds(const AffineIndex& index, const Shape& shape, int64_t size) {
  // Computed in double, where no product overflows and all in-bounds values are exact.
  auto low = static_cast<double>(index.start);
  double high = low;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const double span =
        static_cast<double>(index.steps[axis]) * static_cast<double>(shape[axis] - 1);
    (span < 0 ? low : high) += span;
  }
  return low >= 0 && high < static_cast<double>(size);
}

// Returns strides for `shape` that visit the cells of `x` in row-major order, or nullopt if the
// reshape requires a copy.
std::optional<Strides> ComputeReshapeStrides(const Expr& x, const Shape& shape) {
  const Strides source_strides = x.strides();
  Strides result_strides(shape.size());
  int source = x.rank();
  int64_t remaining = 1;  // The number of evenly spaced cells not yet assigned to an axis.
  int64_t stride = 0;     // The stride between those cells.
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (remaining % shape[axis] != 0) {
      if (x.size(--source) == 1) continue;
      if (remaining == 1) stride = source_strides[source];
      if (source_strides[source] != stride * remaining) return std::nullopt;
      remaining *= x.size(source);
    }
    result_strides[axis] = stride;
    stride *= shape[axis];
    remaining /= shape[axis];
  }
  return result_strides;
}

// Adds a StridedViewOp node whose dimensions are the `output_axes` of `shape`, in that order.
Expr AddStridedViewNode(Graph& graph, NodeId source, const Shape& shape, const StridedViewOp& op,
                        const Axes& output_axes) {
  StridedViewOp node_op{op.offset};
  for (const int axis : output_axes) node_op.strides.push_back(op.strides[axis]);
  const Operand operand{source, Axes(graph[source].rank(), Operand::kIndexed)};
  return IterationSpace(shape, output_axes)
      .AddNode(graph, {.op = std::move(node_op),
                       .cell = graph[source].cell,
                       .operands = {operand},
                       .range = graph[source].range});
}

}  // namespace

StridedViewOp LinearizeIndexes(const std::vector<AffineIndex>& indexes, const Strides& layout,
                               size_t rank) {
  StridedViewOp op{0, Strides(rank)};
  for (size_t source = 0; source < indexes.size(); ++source) {
    op.offset += indexes[source].start * layout[source];
    for (size_t axis = 0; axis < rank; ++axis) {
      op.strides[axis] += indexes[source].steps[axis] * layout[source];
    }
  }
  return op;
}

std::optional<std::vector<AffineIndex>> DelinearizeIndexes(const StridedViewOp& op,
                                                           const Shape& shape,
                                                           const Shape& source) {
  const Strides layout = ComputeRowMajorStrides(source);
  std::vector<AffineIndex> indexes;
  for (size_t dimension = 0; dimension < source.size(); ++dimension) {
    const auto digit = [&](int64_t cell) { return cell / layout[dimension] % source[dimension]; };
    AffineIndex index{digit(op.offset), Strides(shape.size())};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] > 1) index.steps[axis] = digit(op.offset + op.strides[axis]) - index.start;
    }
    if (!IsInBounds(index, shape, source[dimension])) return std::nullopt;
    indexes.push_back(std::move(index));
  }
  return indexes;
}

Expr MakeStridedView(Graph& graph, NodeId source, const Shape& shape,
                     const StridedViewOp& source_op) {
  if (CountCells(shape) == 0) return Expr::Empty(graph, shape);
  // Compose with a source that is itself a view or a copy, so that the result reads the original.
  StridedViewOp op = source_op;
  while (const auto* inner = graph[source].As<StridedViewOp>()) {
    std::optional<StridedViewOp> composed =
        ConvertToLayout(op, shape, graph[source].shape, inner->strides);
    if (!composed) break;
    op = {composed->offset + inner->offset, std::move(composed->strides)};
    source = graph[source].operands[0].node;
  }
  const Node& node = graph[source];

  // Sort by descending stride, so that views that differ only by a transpose share a node.
  Axes output_axes = MakeAxisRange(0, static_cast<int>(shape.size()));
  output_axes.EraseIf([&](int axis) { return shape[axis] == 1 || op.strides[axis] == 0; });
  output_axes.SortBy([&](int axis) { return -std::abs(op.strides[axis]); });
  Shape sizes;
  Strides strides;
  Axes dimensions(shape.size(), Expr::kBroadcast);
  for (const int axis : output_axes) {
    dimensions[axis] = static_cast<int>(sizes.size());
    sizes.push_back(shape[axis]);
    strides.push_back(op.strides[axis]);
  }
  if (sizes == node.shape && strides == ComputeRowMajorStrides(sizes)) {
    return {graph, source, shape, std::move(dimensions)};
  }

  if (const auto* constant = node.As<ConstantOp>();
      constant != nullptr && CountCells(sizes) <= node.size()) {
    if (auto view = ConvertToLayout(op, shape, node.shape, constant->value.strides())) {
      const Expr part = Constant(graph, constant->value.View(shape, view->strides, view->offset));
      graph.SetNameIfEmpty(part.id(), node.name);
      return part;
    }
  }
  return AddStridedViewNode(graph, source, shape, op, output_axes);
}

Expr MakeAffineView(const Expr& x, const Shape& shape, const std::vector<AffineIndex>& indexes) {
  if (CountCells(shape) == 0) return Expr::Empty(x.graph(), shape);
  std::vector<AffineIndex> normalized = indexes;
  for (int source = 0; source < x.rank(); ++source) {
    if (!IsInBounds(indexes[source], shape, x.size(source))) {
      ThrowInvalidInput("index is out of bounds for axis {} of shape {}", source,
                        ToString(x.shape()));
    }
    // The step of an axis of size 1 is unused and may be arbitrarily large.
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) normalized[source].steps[axis] = 0;
    }
  }
  return MakeStridedView(x.graph(), x.id(), shape,
                         LinearizeIndexes(normalized, x.strides(), shape.size()));
}

Expr Slice(const Expr& x, int axis, int64_t start, int64_t count, int64_t step) {
  if (axis < 0 || axis >= x.rank()) {
    ThrowInvalidInput("axis {} is out of range for a tensor of rank {}", axis, x.rank());
  }
  std::vector<AffineIndex> indexes(x.rank(), {0, Strides(x.rank())});
  for (int other = 0; other < x.rank(); ++other) indexes[other].steps[other] = 1;
  indexes[axis].start = start;
  indexes[axis].steps[axis] = step;
  Shape shape = x.shape();
  shape[axis] = count;
  return MakeAffineView(x, shape, indexes);
}

Expr Reshape(const Expr& x, const Shape& shape) {
  if (CountCells(shape) != x.size()) {
    ThrowInvalidInput("cannot reshape {} to {}: the cell counts differ", ToString(x.shape()),
                      ToString(shape));
  }
  if (x.empty()) return Expr::Empty(x.graph(), shape);
  if (auto strides = ComputeReshapeStrides(x, shape)) {
    return MakeStridedView(x.graph(), x.id(), shape, {0, std::move(*strides)});
  }
  // The reshape requires a copy. Trailing broadcast axes are excluded from it where possible.
  Expr unbroadcast = x;
  for (int axis = x.rank() - 1; !x.VariesAlong(axis); --axis) {
    unbroadcast = Slice(unbroadcast, axis, 0, 1);
  }
  Shape unbroadcast_shape = shape;
  int64_t broadcast_factor = x.size() / unbroadcast.size();
  for (size_t axis = shape.size(); axis-- > 0 && broadcast_factor % shape[axis] == 0;) {
    broadcast_factor /= std::exchange(unbroadcast_shape[axis], 1);
  }
  if (broadcast_factor == 1 && unbroadcast.size() < x.size()) {
    return Broadcast(Reshape(unbroadcast, unbroadcast_shape), shape);
  }
  return MakeStridedView(x.graph(), Materialize(x).id(), shape, {0, ComputeRowMajorStrides(shape)});
}

Expr Materialize(const Expr& x) {
  if (x.empty()) return x;
  Graph& graph = x.graph();
  Axes output_axes = MakeAxisRange(0, x.rank());
  output_axes.EraseIf([&](int axis) { return x.size(axis) == 1; });
  const auto dimension = [&](int axis) { return x.dimensions()[axis]; };
  if (std::ranges::equal(output_axes, MakeAxisRange(0, x.node().rank()), {}, dimension)) return x;

  if (x.node().As<ConstantOp>() != nullptr && x.size() == x.node().size()) {
    return Constant(graph, EvaluateConstant(x));
  }
  // Bypasses constant folding, which would detect the broadcast axes and remove them again.
  Node node{
      .cell = x.cell(), .shape = RemoveUnitAxes(x.shape()), .range = x.range(), .stage = x.stage()};
  StridedViewOp op;
  const Strides strides = x.strides();
  for (const int axis : output_axes) op.strides.push_back(strides[axis]);
  NodeId source = x.id();
  if (const auto* inner = x.node().As<StridedViewOp>()) {
    op = *ConvertToLayout(op, node.shape, x.node().shape, inner->strides);
    op.offset += inner->offset;
    source = x.node().operands[0].node;
  }
  node.op = std::move(op);
  node.operands = {{source, Axes(graph[source].rank(), Operand::kIndexed)}};
  Axes dimensions(x.rank(), Expr::kBroadcast);
  for (size_t i = 0; i < output_axes.size(); ++i) dimensions[output_axes[i]] = static_cast<int>(i);
  return {graph, graph.AddNode(std::move(node)), x.shape(), std::move(dimensions)};
}

}  // namespace oi
