#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "expression/builder.h"
#include "expression/builder/diagonals.h"
#include "expression/builder/iteration_space.h"

namespace oi {
namespace {

using enum ScalarOp;

// Whether the result is representable in every cell type that represents the operands.
bool IsPrecisionPreserving(ScalarOp op) {
  return op == kCast || op == kNeg || op == kAbs || op == kFloor || op == kCeil || op == kRound ||
         op == kRelu || op == kMin || op == kMax || op == kSelect;
}

bool IsAlwaysTrue(const Expr& x) { return x.range().low > 0 || x.range().high < 0; }
bool IsAlwaysFalse(const Expr& x) { return x.range().IsWithin(0, 0); }

// Whether `x` is the scalar constant `value`. Distinguishes 0 from -0.
bool IsExactly(const Expr& x, double value) {
  const std::optional<double> number = x.MatchScalarConstant();
  return number == value && std::signbit(*number) == std::signbit(value);
}

// Returns an operand that always equals the result, including for NaN and signed zeros, or nullptr.
const Expr* FindIdentityOperand(ScalarOp op, const std::vector<Expr>& operands) {
  const Expr& a = operands.front();
  const Expr& b = operands.back();
  const auto operand_if = [](bool condition, const Expr& x) { return condition ? &x : nullptr; };
  const auto match_commuted = [&](auto is_neutral) {
    return is_neutral(b, a) ? &a : operand_if(is_neutral(a, b), b);
  };
  switch (op) {
    case kFloor:
    case kCeil:
    case kRound:
      return operand_if(a.range().integral, a);
    case kAdd:
      return match_commuted([](const Expr& zero, const Expr&) { return IsExactly(zero, -0.0); });
    case kSub:
      return operand_if(IsExactly(b, 0), a);
    case kMul:
      return match_commuted([](const Expr& one, const Expr&) { return IsExactly(one, 1); });
    case kDiv:
    case kPow:
      return operand_if(IsExactly(b, 1), a);
    case kMax:
      return operand_if(a.range().low >= b.range().high, a);
    case kMin:
      return operand_if(a.range().high <= b.range().low, a);
    case kAnd:
      return match_commuted(
          [](const Expr& x, const Expr& y) { return IsAlwaysTrue(x) && y.range().IsBoolean(); });
    case kOr:
      return match_commuted(
          [](const Expr& x, const Expr& y) { return IsAlwaysFalse(x) && y.range().IsBoolean(); });
    case kSelect:
      return IsAlwaysTrue(a) || operands[1] == b ? &operands[1] : operand_if(IsAlwaysFalse(a), b);
    default:
      return nullptr;
  }
}

Shape ComputeReducedShape(const Expr& x, const Axes& axes) {
  Shape shape = x.shape();
  for (const int axis : axes) {
    if (axis < 0 || axis >= x.rank()) {
      ThrowInvalidInput("axis {} is out of range for a tensor of rank {}", axis, x.rank());
    }
    shape[axis] = 1;
  }
  return shape;
}

// Returns the axes on which `shape` is smaller than `x`, in the order of the dimensions of
// `x.node()`.
Axes FindAxesToReduce(const Expr& x, const Shape& shape) {
  Axes axes = MakeAxisRange(0, x.rank());
  axes.EraseIf([&](int axis) { return x.size(axis) == shape[axis]; });
  axes.SortBy([&](int axis) { return x.dimensions()[axis]; });
  return axes;
}

// Reduces `x` along `axis`, which is a broadcast axis.
Expr ReduceBroadcastAxis(Aggregator aggregator, CellType cell, const Expr& x, int axis) {
  Expr first_slice = Slice(x, axis, 0, 1);
  const Expr count = Number(x.graph(), static_cast<double>(x.size(axis)));
  if (aggregator == Aggregator::kSum) return Apply(kMul, cell, {first_slice, count});
  if (aggregator == Aggregator::kProd) return Apply(kPow, cell, {first_slice, count});
  return first_slice;
}

}  // namespace

Expr Apply(ScalarOp op, CellType cell, std::vector<Expr> operands) {
  Graph& graph = operands[0].graph();
  const Shape shape = BroadcastAll(operands);
  if (operands[0].empty()) return Expr::Empty(graph, shape);

  const Expr& first = operands[0];
  if (op == kCast) {
    if (PromoteCellTypes(cell, first.cell()) == cell) return first;
    // A double operation followed by a cast to float equals the same operation rounded to float.
    const auto* producer = first.node().As<ElementwiseOp>();
    if (producer != nullptr && first.cell() == CellType::kDouble && cell == CellType::kFloat) {
      return Apply(producer->op, cell, GetAlignedOperands(first));
    }
  }
  if (const Expr* operand = FindIdentityOperand(op, operands)) {
    return Apply(kCast, cell, {*operand});
  }
  if (op == kPow && operands[1].MatchScalarConstant() == 2) {
    return Apply(kMul, cell, {first, first});
  }

  SmallVector<ValueRange> ranges;
  for (const Expr& operand : operands) ranges.push_back(operand.range());
  Node node{.op = ElementwiseOp{op}, .cell = cell, .range = InferRange(op, ranges)};
  if (op == kMul && first == operands[1]) node.range.low = std::max(node.range.low, 0.0);
  if (IsPredicate(op) && node.range.low == node.range.high) {
    return Broadcast(Number(graph, node.range.low), shape);
  }
  if (std::optional<Expr> result = TryApplyAlongDiagonals(op, cell, operands)) return *result;
  const auto is_double = [](const Expr& x) { return x.cell() == CellType::kDouble; };
  if (cell == CellType::kDouble && IsPrecisionPreserving(op) &&
      std::none_of(operands.begin() + (op == kSelect ? 1 : 0), operands.end(), is_double)) {
    node.cell = CellType::kFloat;
  }

  const IterationSpace space(shape, IterationSpace::FindVaryingAxes(operands));
  node.operands.reserve(operands.size());
  for (const Expr& operand : operands) node.operands.push_back(space.MakeOperand(operand));
  return space.AddNode(graph, std::move(node));
}

Expr Reduce(Aggregator aggregator, CellType cell, const Expr& x, const Axes& axes) {
  Graph& graph = x.graph();
  const Shape shape = ComputeReducedShape(x, axes);
  if (x.empty()) return Broadcast(Number(graph, GetReductionIdentity(aggregator)), shape);

  if (!x.range().maybe_nan) aggregator = RemoveNanPropagation(aggregator);
  const bool skips_nan = aggregator == Aggregator::kMax || aggregator == Aggregator::kMin;
  const Axes reduced = FindAxesToReduce(x, shape);
  if (reduced.empty()) {
    if (!skips_nan || !x.range().maybe_nan) return Apply(kCast, cell, {x});
    return Apply(aggregator == Aggregator::kMax ? kMax : kMin, cell,
                 {Number(graph, GetReductionIdentity(aggregator)), x});
  }
  if (!x.VariesAlong(reduced[0])) {
    return Reduce(aggregator, cell, ReduceBroadcastAxis(aggregator, cell, x, reduced[0]), axes);
  }
  if (aggregator == Aggregator::kSum && x.node().Is(kMul) &&
      (x.cell() == cell || x.range().IsExactInFloat())) {
    const std::vector<Expr> operands = GetAlignedOperands(x);
    const auto is_shared = [&](int axis) {
      return operands[0].VariesAlong(axis) && operands[1].VariesAlong(axis);
    };
    if (std::ranges::all_of(reduced, is_shared)) {
      return Contract(cell, operands[0], operands[1], axes);
    }
  }

  if (IsMinOrMax(aggregator) && x.cell() != CellType::kDouble) cell = CellType::kFloat;
  const IterationSpace space(x.shape(), IterationSpace::FindVaryingAxes({&x, 1}, reduced), reduced);
  return space.AddNode(graph,
                       {.op = ReduceOp{aggregator},
                        .cell = cell,
                        .operands = {space.MakeOperand(x)},
                        .range = InferRange(aggregator, x.range(), x.size() / CountCells(shape))});
}

Expr Contract(CellType cell, const Expr& a, const Expr& b, const Axes& axes) {
  std::array operands = {a, b};
  BroadcastAll(operands);
  const auto& [x, y] = operands;
  const Shape shape = ComputeReducedShape(x, axes);
  const Axes reduced = FindAxesToReduce(x, shape);
  const auto is_shared = [&](int axis) {
    return operands[0].VariesAlong(axis) && operands[1].VariesAlong(axis);
  };
  if (x.empty() || reduced.empty() || !std::ranges::all_of(reduced, is_shared)) {
    return Reduce(Aggregator::kSum, cell, Apply(kMul, cell, {x, y}), axes);
  }

  // Use the layout of a batched matmul: batch axes, then row axes, then column axes.
  Axes output_axes = IterationSpace::FindVaryingAxes(operands, reduced);
  if (!std::ranges::all_of(output_axes, [&](int axis) { return operands[0].VariesAlong(axis); })) {
    const bool weights_first = x.stage() == Stage::kConstant && y.stage() != Stage::kConstant;
    const Expr& rows = weights_first ? y : x;
    const Expr& columns = weights_first ? x : y;
    std::ranges::sort(output_axes, {}, [&](int axis) {
      const int group = is_shared(axis) ? 0 : rows.VariesAlong(axis) ? 1 : 2;
      return std::pair(group, (group < 2 ? rows : columns).dimensions()[axis]);
    });
  }
  const ValueRange product = InferRange(kMul, std::array{x.range(), y.range()});
  const IterationSpace space(x.shape(), output_axes, reduced);
  return space.AddNode(
      x.graph(), {.op = ContractOp{},
                  .cell = cell,
                  .operands = {space.MakeOperand(x), space.MakeOperand(y)},
                  .range = InferRange(Aggregator::kSum, product, x.size() / CountCells(shape))});
}

Expr SortRank(const Expr& x, int axis, bool descending) {
  if (x.empty()) return x;
  if (!x.VariesAlong(axis)) {
    Shape iota_shape(x.rank() - axis, 1);
    iota_shape[0] = x.size(axis);
    return Broadcast(Reshape(Iota(x.graph(), x.size(axis)), iota_shape), x.shape());
  }
  const IterationSpace space(x.shape(), IterationSpace::FindVaryingAxes({&x, 1}));
  return space.AddNode(x.graph(),
                       {.op = SortRankOp{space.loop_axis(axis), descending},
                        .cell = CellType::kDouble,
                        .operands = {space.MakeOperand(x)},
                        .range = {0, static_cast<double>(x.size(axis) - 1), true, false}});
}

Expr ScoreForest(CellType cell, std::shared_ptr<const Forest> forest, const Expr& features) {
  const int feature_axis = features.rank() - 1;
  if (feature_axis < 0 || features.size(feature_axis) == 0) {
    ThrowInvalidInput("a forest requires at least 1 feature, got an input of shape {}",
                      ToString(features.shape()));
  }
  for (const Forest::Split& split : forest->splits) {
    if (split.feature < 0 || split.feature >= features.size(feature_axis)) {
      ThrowInvalidInput("tree feature index {} is out of range for a feature count of {}",
                        split.feature, features.size(feature_axis));
    }
  }
  Shape shape = features.shape();
  shape[feature_axis] = forest->target_count;
  if (features.empty()) return Expr::Empty(features.graph(), shape);

  const Expr rows = features.VariesAlong(feature_axis) ? features : Materialize(features);
  Axes output_axes = IterationSpace::FindVaryingAxes({&rows, 1}, {feature_axis});
  if (forest->target_count > 1) output_axes.push_back(feature_axis);
  const IterationSpace space(shape, output_axes);
  const Operand operand =
      space.MakeOperand(Unsqueeze(MoveAxis(rows, feature_axis, 0), {feature_axis + 1}));
  return space.AddNode(rows.graph(),
                       {.op = ForestOp{std::move(forest)}, .cell = cell, .operands = {operand}});
}

}  // namespace oi
