#include <bit>
#include <numeric>
#include <utility>

#include "expression/builder.h"
#include "expression/builder/iteration_space.h"
#include "expression/evaluator.h"
#include "tensor/loop_nest.h"

namespace oi {
namespace {

// Views the node `id`, whose shape is `shape` without its axes of size 1, in `shape`.
Expr InsertUnitAxes(Graph& graph, NodeId id, const Shape& shape) {
  Axes dimensions;
  int next = 0;
  for (const int64_t size : shape) dimensions.push_back(size == 1 ? Expr::kBroadcast : next++);
  return {graph, id, shape, std::move(dimensions)};
}

bool IsUniform(const Array& value) {
  const auto get_bits = [&](int64_t offset) {
    return std::bit_cast<uint64_t>(value.LoadCell(offset));
  };
  const uint64_t first = get_bits(0);
  if (value.size() == 1) return true;
  if (value.shape().back() > 1 && get_bits(value.strides().back()) != first) return false;
  for (RowIterator row(value.shape(), {value.strides()}); !row.done(); row.Next()) {
    for (int64_t i = 0; i < row.length(); ++i) {
      if (get_bits(row.offset(0) + i * row.stride(0)) != first) return false;
    }
  }
  return true;
}

NodeId AddConstant(Graph& graph, const Array& value, const ValueRange& range) {
  return graph.AddNode(
      {.op = ConstantOp{value}, .cell = value.cell(), .shape = value.shape(), .range = range});
}

}  // namespace

Expr MakeInput(Graph& graph, int index, CellType cell, const Shape& shape, Stage stage,
               const ValueRange& range) {
  if (CountCells(shape) == 0) return Expr::Empty(graph, shape);
  const NodeId id = graph.AddNode({.op = InputOp{index},
                                   .cell = cell,
                                   .shape = RemoveUnitAxes(shape),
                                   .range = range,
                                   .stage = stage});
  return InsertUnitAxes(graph, id, shape);
}

Expr Number(Graph& graph, double value) {
  NodeId& id = graph.constant_cache().GetScalarSlot(value);
  if (id != kNoNode) return {graph, id};
  const bool is_exact_in_float = !(RoundToCell(CellType::kFloat, value) < value) &&
                                 !(RoundToCell(CellType::kFloat, value) > value);
  const Array array =
      Array::FromValues(is_exact_in_float ? CellType::kFloat : CellType::kDouble, {}, {&value, 1});
  id = AddConstant(graph, array, InferRange(array));
  return {graph, id};
}

Expr Constant(Graph& graph, const Array& value) {
  if (value.size() == 0) return Expr::Empty(graph, value.shape());
  if (IsUniform(value)) return Broadcast(Number(graph, value.LoadCell(0)), value.shape());

  Shape varying_shape = value.shape();
  Strides strides;
  for (size_t axis = 0; axis < varying_shape.size(); ++axis) {
    if (value.strides()[axis] == 0) varying_shape[axis] = 1;
    if (varying_shape[axis] != 1) strides.push_back(value.strides()[axis]);
  }
  Array cells = value.View(RemoveUnitAxes(varying_shape), std::move(strides));
  const ValueRange range = InferRange(cells);
  if (cells.cell() == CellType::kDouble && range.IsExactInFloat()) {
    cells = cells.ConvertTo(CellType::kFloat);
  }
  return Broadcast(InsertUnitAxes(graph, AddConstant(graph, cells, range), varying_shape),
                   value.shape());
}

Expr Iota(Graph& graph, int64_t size) {
  graph.limits().Check(&Limits::computed_cells, CountCells({size}));
  NodeId& id = graph.constant_cache().GetIotaSlot(size);
  if (id != kNoNode) return InsertUnitAxes(graph, id, {size});
  graph.budget().Consume(WorkBudget::kWorkPerCell * size);
  Expr iota =
      Constant(graph, Array::Build(CellType::kDouble, {size}, [&](void* cells) {
                 std::iota(static_cast<double*>(cells), static_cast<double*>(cells) + size, 0.0);
               }));
  id = iota.id();
  return iota;
}

Array EvaluateConstant(const Expr& x) {
  if (x.empty()) return Array::FromValues(CellType::kFloat, x.shape(), {});
  const std::vector<NodeId> root = {x.id()};
  ConsumeEvaluationBudget(x.graph(), root);
  const Array value = Evaluate(x.graph(), root)[0];
  Strides strides(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.VariesAlong(axis)) strides[axis] = value.strides()[x.dimensions()[axis]];
  }
  // Callers read every cell, including broadcast ones.
  if (x.size() > value.size()) {
    x.graph().limits().Check(&Limits::computed_cells, x.size());
    x.graph().budget().Consume(WorkBudget::kWorkPerCell * x.size());
  }
  return value.View(x.shape(), std::move(strides));
}

}  // namespace oi
