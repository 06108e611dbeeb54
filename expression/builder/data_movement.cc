#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "expression/builder.h"
#include "expression/builder/constant_indexes.h"
#include "expression/builder/diagonals.h"
#include "expression/builder/iteration_space.h"

namespace oi {
namespace {

using enum ScalarOp;

// Nested concatenations are flattened into one with up to this many parts.
constexpr size_t kMaxFlattenedParts = 4096;

// Flattening a chain that appends a few parts at a time takes quadratic memory, so its limit is
// lower.
constexpr size_t kMaxChainedParts = 64;

// The work budget that one part consumes, which accounts for its memory.
constexpr int64_t kWorkPerPart = 32;

size_t CountParts(const Expr& x) {
  return !x.empty() && x.node().As<ConcatOp>() != nullptr ? x.node().operands.size() : 1;
}

// Appends `part`, or its own parts if it is a concatenation along the same axis.
void AppendFlattened(const Expr& part, int axis, size_t sibling_count, std::vector<Expr>& parts) {
  const Node& node = part.node();
  const auto* concat = node.As<ConcatOp>();
  if (concat == nullptr || concat->axis != part.dimensions()[axis] ||
      node.operands.size() > kMaxChainedParts + 3 * sibling_count ||
      parts.size() + node.operands.size() > kMaxFlattenedParts) {
    parts.push_back(part);
    return;
  }
  part.graph().budget().Consume(kWorkPerPart * std::ssize(node.operands));
  for (size_t i = 0; i < node.operands.size(); ++i) {
    Shape shape = part.shape();
    shape[axis] = concat->sizes[i];
    parts.push_back(GetAlignedOperand(part, node.operands[i], shape));
  }
}

Expr BuildBoundsCheck(const Expr& index, int64_t size, bool from_end) {
  const auto compare = [&](ScalarOp op, int64_t bound) {
    return Apply(op, CellType::kFloat, {index, Number(index.graph(), static_cast<double>(bound))});
  };
  return Apply(kAnd, CellType::kFloat,
               {compare(kGreater, from_end ? -size - 1 : -1), compare(kLess, size)});
}

// Gather for aligned operands: `table` has one axis for each index followed by the axes of `shape`,
// and each index has `shape`.
Expr GatherAligned(const Expr& table, const std::vector<Expr>& indexes, const Shape& shape,
                   bool from_end) {
  Graph& graph = table.graph();
  const auto index_count = static_cast<int>(indexes.size());
  if (index_count == 0) return table;

  // Along a broadcast axis of the table, the result depends only on whether the index is in bounds.
  for (int axis = 0; axis < index_count; ++axis) {
    if (table.VariesAlong(axis)) continue;
    std::vector<Expr> others = indexes;
    others.erase(others.begin() + axis);
    const Expr gathered =
        GatherAligned(Squeeze(Slice(table, axis, 0, 1), {axis}), others, shape, from_end);
    return Apply(
        kSelect, DecayCellType(table.cell()),
        {BuildBoundsCheck(indexes[axis], table.size(axis), from_end), gathered, Number(graph, 0)});
  }

  if (std::optional<Expr> result = TryGatherAlongDiagonals(table, indexes, from_end))
    return *result;
  std::vector<Expr> remaining_indexes = indexes;
  const Expr view = FoldConstantIndexes(table, remaining_indexes, from_end);
  if (remaining_indexes.size() < indexes.size()) {
    return GatherAligned(view, remaining_indexes, shape, from_end);
  }

  Axes output_axes = MakeAxisRange(0, static_cast<int>(shape.size()));
  output_axes.EraseIf([&](int axis) {
    return !table.VariesAlong(index_count + axis) &&
           std::ranges::none_of(indexes,
                                [&](const Expr& index) { return index.VariesAlong(axis); });
  });
  const IterationSpace space(shape, output_axes);
  Node node{.cell = table.cell(), .operands = {space.MakeOperand(table)}, .range = table.range()};
  Axes order = MakeAxisRange(0, index_count);
  std::ranges::sort(order, {}, [&](int axis) { return table.dimensions()[axis]; });
  bool maybe_negative = false;
  for (const int axis : order) {
    node.operands.push_back(space.MakeOperand(indexes[axis]));
    maybe_negative |= indexes[axis].range().low < 0;
    if (!indexes[axis].range().IsWithin(0, static_cast<double>(table.size(axis) - 1))) {
      node.range = UnionRanges(node.range, {0, 0, true, false});
    }
  }
  node.op = GatherOp{from_end && maybe_negative};
  return space.AddNode(graph, std::move(node));
}

}  // namespace

Expr Concat(const std::vector<Expr>& parts, int axis) {
  if (parts.empty()) ThrowInvalidInput("concatenation requires at least 1 input, got 0");
  Graph& graph = parts[0].graph();
  Shape shape(parts[0].rank(), 1);
  int64_t concat_size = 0;
  size_t part_count = 0;
  for (const Expr& part : parts) {
    part_count += CountParts(part);
    if (part.rank() != shape.size() || axis < 0 || axis >= part.rank()) {
      ThrowInvalidInput("shapes {} and {} cannot be concatenated along axis {}",
                        ToString(parts[0].shape()), ToString(part.shape()), axis);
    }
    Shape others = part.shape();
    concat_size = CountCells({concat_size + std::exchange(others[axis], 1)});
    shape = BroadcastShapes(shape, others);
  }

  std::vector<Expr> flattened;
  for (const Expr& part : parts) {
    shape[axis] = part.size(axis);
    if (CountCells(shape) == 0) continue;
    AppendFlattened(Broadcast(part, shape), axis, part_count - CountParts(part), flattened);
  }
  shape[axis] = concat_size;
  if (flattened.empty()) return Expr::Empty(graph, shape);
  if (flattened.size() == 1) return flattened[0];

  Axes output_axes = MakeAxisRange(0, static_cast<int>(shape.size()));
  output_axes.EraseIf([&](int other) {
    return other != axis &&
           std::ranges::none_of(flattened, [&](const Expr& x) { return x.VariesAlong(other); });
  });
  // Padding keeps the layout of the padded array, such as the channels-last result of a
  // convolution.
  const auto is_array = [](const Expr& x) { return x.node().rank() > 0; };
  if (std::ranges::count_if(flattened, is_array) == 1) {
    const Expr& array = *std::ranges::find_if(flattened, is_array);
    if (array.VariesAlong(axis))
      output_axes.SortBy([&](int other) { return array.dimensions()[other]; });
  }
  const IterationSpace space(shape, output_axes);
  ConcatOp op{space.loop_axis(axis)};
  Node node{.cell = flattened[0].cell(), .range = flattened[0].range()};
  for (const Expr& part : flattened) {
    op.sizes.push_back(part.size(axis));
    node.operands.push_back(space.MakeOperand(part));
    node.cell = PromoteCellTypes(node.cell, part.cell());
    node.range = UnionRanges(node.range, part.range());
  }
  node.op = std::move(op);
  return space.AddNode(graph, std::move(node));
}

Expr Gather(const Expr& table, const std::vector<Expr>& indexes, bool from_end) {
  const auto index_count = static_cast<int>(indexes.size());
  if (index_count > table.rank()) {
    ThrowInvalidInput("too many indexes for shape {}: expected at most {}, got {}",
                      ToString(table.shape()), table.rank(), index_count);
  }
  Shape shape(table.shape().begin() + index_count, table.shape().end());
  for (const Expr& index : indexes) shape = BroadcastShapes(shape, index.shape());
  if (table.empty() || CountCells(shape) == 0) return Broadcast(Number(table.graph(), 0), shape);

  std::vector<Expr> aligned;
  for (const Expr& index : indexes) aligned.push_back(Broadcast(index, shape));
  Shape table_shape(table.shape().begin(), table.shape().begin() + index_count);
  table_shape.insert(table_shape.end(), shape.begin(), shape.end());
  const Axes inserted_axes =
      MakeAxisRange(index_count, index_count + static_cast<int>(table_shape.size()) - table.rank());
  return GatherAligned(Broadcast(Unsqueeze(table, inserted_axes), table_shape), aligned, shape,
                       from_end);
}

}  // namespace oi
