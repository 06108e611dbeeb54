#include "expression/parser/primitives.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "expression/builder.h"

namespace oi::parser {
namespace {

using enum ScalarOp;

int GetRank(const TensorType& type) { return static_cast<int>(type.dimensions().size()); }

Expr Cast(const Expr& x, CellType cell) { return Apply(kCast, cell, {x}); }

// Moves the first `count` axes to the end.
Expr RotateAxes(const Expr& x, int count) {
  Axes order = MakeAxisRange(0, x.rank());
  std::ranges::rotate(order, order.begin() + count);
  return Transpose(x, order);
}

// Returns the sizes of the outer axes of `x`, followed by `sizes`.
Shape PrependOuterShape(const Expr& x, int outer_rank, const Shape& sizes) {
  Shape shape(x.shape().begin(), x.shape().begin() + outer_rank);
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  return shape;
}

// Returns `x.cells` as an operand for a result of `type`, with an axis for each dimension of
// `type`. A scalar `x` is rounded to the cell type of `type`.
Expr AlignToType(const Value& x, const TensorType& type) {
  if (x.rank() == GetRank(type)) return x.cells;
  Axes missing;
  for (int axis = 0; axis < GetRank(type); ++axis) {
    if (!x.type.Find(type.dimensions()[axis].name)) missing.push_back(x.outer_rank() + axis);
  }
  return Unsqueeze(x.type.is_scalar() ? Cast(x.cells, type.cell()) : x.cells, missing);
}

// Returns the axes of `x.cells` for the dimensions `names`.
Axes FindAxes(const Value& x, std::span<const std::string> names) {
  Axes axes;
  for (const std::string& name : names) axes.push_back(x.outer_rank() + *x.type.Find(name));
  return axes;
}

Value If(const Value& condition, const Value& a, const Value& b) {
  if (a.type != b.type) {
    ThrowInvalidInput("the branches of if must have the same type, got {} and {}", ToString(a.type),
                      ToString(b.type));
  }
  // A tensor condition is reduced to the sum of its cells.
  const Expr scalar_condition = ReduceCells(condition, "sum", {}).cells;
  const Expr aligned = Unsqueeze(
      scalar_condition, MakeAxisRange(scalar_condition.rank(), scalar_condition.rank() + a.rank()));
  return {a.type, Apply(kSelect, DecayCellType(a.type.cell()), {aligned, a.cells, b.cells})};
}

Aggregator ParseAggregator(const std::string& name) {
  using enum Aggregator;
  for (const Aggregator aggregator :
       {kSum, kProd, kAvg, Aggregator::kMax, Aggregator::kMin, kMedian}) {
    if (name == GetAggregatorName(aggregator)) return aggregator;
  }
  ThrowInvalidInput("unknown aggregator {}: expected avg, count, max, median, min, prod or sum",
                    Quoted(name));
}

}  // namespace

const Expr& RequireScalar(const Value& value, const char* description) {
  if (!value.type.is_scalar()) {
    ThrowInvalidInput("{} must be a scalar, got {}", description, ToString(value.type));
  }
  return value.cells;
}

Expr PrependUnitAxes(const Expr& x, int rank) {
  return x.rank() >= rank ? x : Unsqueeze(x, MakeAxisRange(0, rank - x.rank()));
}

Value ApplyElementwise(ScalarOp op, std::span<const Value> operands) {
  if (op == kSelect) return If(operands[0], operands[1], operands[2]);
  TensorType type = operands.size() == 1 ? InferMapType(operands[0].type)
                                         : InferJoinType(operands[0].type, operands[1].type);
  std::vector<Expr> cells;
  for (const Value& operand : operands) cells.push_back(AlignToType(operand, type));
  const CellType cell = type.cell();
  return {std::move(type), Apply(op, cell, std::move(cells))};
}

Value BuildMembershipTest(const Value& x, std::span<const double> set) {
  Graph& graph = x.cells.graph();
  Expr is_member = Broadcast(Number(graph, 0), x.cells.shape());
  for (const double member : set) {
    const Expr equal = Apply(kEqual, CellType::kFloat, {x.cells, Number(graph, member)});
    is_member = Apply(kOr, CellType::kFloat, {is_member, equal});
  }
  return {InferMapType(x.type), is_member};
}

Value ReduceCells(const Value& x, const std::string& aggregator,
                  std::span<const std::string> names) {
  const TensorType type = InferReduceType(x.type, names);
  if (aggregator == "count") {
    const int64_t count = CountCells(x.type.shape()) / CountCells(type.shape());
    const Expr number = Number(x.cells.graph(), static_cast<double>(count));
    return {type, Broadcast(Cast(number, type.cell()), type.shape())};
  }
  const Axes axes =
      names.empty() ? MakeAxisRange(x.outer_rank(), x.cells.rank()) : FindAxes(x, names);
  // Vespa computes a dot product of floats in float, even if the result is a scalar.
  const bool is_float_dot = aggregator == "sum" && x.type.cell() == CellType::kFloat &&
                            x.cells.node().Is(kMul) && x.cells.node().name.empty();
  const CellType cell = is_float_dot ? CellType::kFloat : type.cell();
  return {type, Squeeze(Reduce(ParseAggregator(aggregator), cell, x.cells, axes), axes)};
}

Value Rename(const Value& x, std::span<const std::string> from, std::span<const std::string> to) {
  const TensorType type = InferRenameType(x.type, from, to);
  Axes order = MakeAxisRange(0, x.cells.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::string& name = x.type.dimensions()[axis].name;
    const size_t index = std::ranges::find(from, name) - from.begin();
    order[x.outer_rank() + *type.Find(index < from.size() ? to[index] : name)] =
        x.outer_rank() + axis;
  }
  return {type, Transpose(x.cells, order)};
}

Value Concatenate(const Value& a, const Value& b, const std::string& name) {
  const TensorType type = InferConcatType(a.type, b.type, name);
  const int outer_rank = std::max(a.outer_rank(), b.outer_rank());
  const auto align = [&](const Value& x) {
    return PrependUnitAxes(AlignToType(x, type), outer_rank + GetRank(type));
  };
  return {type, Concat({align(a), align(b)}, outer_rank + *type.Find(name))};
}

Value CellCast(const Value& x, const std::string& cell) {
  const std::optional<CellType> parsed = ParseCellType(cell);
  if (!parsed) {
    ThrowInvalidInput("unknown cell type {}: expected double, float, bfloat16 or int8",
                      Quoted(cell));
  }
  return {InferCastType(x.type, *parsed), Cast(x.cells, *parsed)};
}

Value CellOrder(const Value& x, const std::string& order) {
  if (order != "max" && order != "min") {
    ThrowInvalidInput("unknown order {}: expected max or min", Quoted(order));
  }
  const Expr flattened =
      Reshape(x.cells, PrependOuterShape(x.cells, x.outer_rank(), {CountCells(x.type.shape())}));
  const TensorType type = InferMapType(x.type);
  // NaN is last in both orders, so "max" is an ascending sort of the negated cells.
  const Expr keys =
      order == "max" ? Apply(kNeg, DecayCellType(flattened.cell()), {flattened}) : flattened;
  const Expr ranks = SortRank(keys, x.outer_rank(), /*descending=*/false);
  return {type, Reshape(Cast(ranks, type.cell()), x.cells.shape())};
}

Value Peek(const Value& x, std::span<const std::string> names, const std::vector<Expr>& indexes) {
  const TensorType type = InferPeekType(x.type, names);
  Axes order = FindAxes(x, names);
  for (int axis = 0; axis < x.cells.rank(); ++axis) {
    if (!std::ranges::contains(order, axis)) order.push_back(axis);
  }
  std::vector<Expr> aligned;
  for (const Expr& index : indexes) {
    aligned.push_back(Unsqueeze(index, MakeAxisRange(index.rank(), index.rank() + GetRank(type))));
  }
  return {type, Gather(Transpose(x.cells, order), aligned)};
}

Value BuildLiteral(Graph& graph, const TensorType& type, std::span<const double> numbers,
                   const std::vector<std::pair<int64_t, Expr>>& computed) {
  if (computed.empty()) {
    return {type, Constant(graph, Array::FromValues(type.cell(), type.shape(), numbers))};
  }
  int outer_rank = 0;
  for (const auto& [cell, x] : computed) outer_rank = std::max(outer_rank, x.rank());

  std::vector<Expr> parts;
  int64_t next_offset = 0;
  const auto add_numbers_before = [&](int64_t end) {
    if (end == next_offset) return;
    const Array chunk = Array::FromValues(type.cell(), {end - next_offset},
                                          numbers.subspan(next_offset, end - next_offset));
    parts.push_back(PrependUnitAxes(Constant(graph, chunk), outer_rank + 1));
  };
  for (const auto& [cell, x] : computed) {
    add_numbers_before(cell);
    parts.push_back(PrependUnitAxes(Unsqueeze(Cast(x, type.cell()), {x.rank()}), outer_rank + 1));
    next_offset = cell + 1;
  }
  add_numbers_before(std::ssize(numbers));
  const Expr flattened = Concat(parts, outer_rank);
  return {type, Reshape(flattened, PrependOuterShape(flattened, outer_rank, type.shape()))};
}

Value BindLambdaArgument(const Value& x, const TensorType& type, int outer_rank) {
  return {
      {},
      RotateAxes(PrependUnitAxes(AlignToType(x, type), outer_rank + GetRank(type)), outer_rank)};
}

Value BindGenerateIndex(Graph& graph, int axis, const TensorType& type, int outer_rank) {
  const Expr indexes = Iota(graph, type.dimensions()[axis].size);
  return {{}, Unsqueeze(indexes, MakeAxisRange(1, GetRank(type) - axis + outer_rank))};
}

Value CollectBodyResult(const Value& body, const TensorType& type, int outer_rank) {
  const Expr rounded = Cast(RequireScalar(body, "the body"), type.cell());
  const Expr cells =
      RotateAxes(PrependUnitAxes(rounded, GetRank(type) + outer_rank), GetRank(type));
  return {type, Broadcast(cells, PrependOuterShape(cells, outer_rank, type.shape()))};
}

}  // namespace oi::parser
