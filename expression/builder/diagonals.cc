#include "expression/builder/diagonals.h"

#include <algorithm>
#include <utility>

#include "expression/builder.h"
#include "expression/builder/iteration_space.h"
#include "expression/slice_merging.h"

namespace oi {
namespace {

struct DiagonalAxes {
  int row = 0;
  int column = 0;  // Greater than `row`.
};

bool AreAllConstant(std::span<const Expr> values) {
  return std::ranges::all_of(values, [](const Expr& x) { return x.stage() == Stage::kConstant; });
}

// Returns the axes along whose diagonals all `values` are constant, if one of them varies along
// both.
std::optional<DiagonalAxes> FindDiagonalAxes(std::span<const Expr> values) {
  for (const Expr& x : values) {
    if (x.node().As<StridedViewOp>() == nullptr) continue;
    const Strides strides = StridedView(x).op.strides;
    for (int row = 0; row < x.rank(); ++row) {
      for (int column = row + 1; column < x.rank() && strides[row] != 0; ++column) {
        const auto is_diagonal = [&](const Expr& value) {
          const Strides value_strides = StridedView(value).op.strides;
          return value_strides[row] == -value_strides[column];
        };
        if (strides[row] == -strides[column] && std::ranges::all_of(values, is_diagonal)) {
          return DiagonalAxes{row, column};
        }
      }
    }
  }
  return std::nullopt;
}

// Returns one cell of `x` per diagonal, along the column axis, from the last row's first cell on.
Expr ExtractDiagonals(const Expr& x, const DiagonalAxes& axes) {
  if (!x.VariesAlong(axes.row)) return Slice(Slice(x, axes.row, 0, 1), axes.column, 0, 1);
  StridedView view(x);
  Shape shape = x.shape();
  view.op.offset += (shape[axes.row] - 1) * view.op.strides[axes.row];
  shape[axes.column] += std::exchange(shape[axes.row], 1) - 1;
  return MakeStridedView(x.graph(), view.source, shape, view.op);
}

// The inverse of ExtractDiagonals. The result is contiguous along its column axis.
Expr ExpandDiagonals(const Expr& diagonals, const DiagonalAxes& axes, const Shape& shape) {
  const int last = diagonals.rank() - 1;
  const Expr moved = MoveAxis(diagonals, axes.column, last);
  const Expr cells =
      Constant(moved.graph(), EvaluateConstant(RemoveBroadcast(moved)).ToContiguous());
  const Expr stored = MoveAxis(Broadcast(cells, moved.shape()), last, axes.column);
  std::vector<AffineIndex> indexes(shape.size(), {0, Strides(shape.size())});
  for (int axis = 0; axis <= last; ++axis) indexes[axis].steps[axis] = axis == axes.row ? 0 : 1;
  indexes[axes.column].start = shape[axes.row] - 1;
  indexes[axes.column].steps[axes.row] = -1;
  return MakeAffineView(stored, shape, indexes);
}

// A constant vector of evenly spaced integers, whose sums and differences are exact in float.
struct Progression {
  int axis = 0;
  double first = 0;
  double step = 0;
};

std::optional<Progression> MatchProgression(const Expr& x) {
  const auto* constant = x.node().As<ConstantOp>();
  if (constant == nullptr || !x.range().integral || !x.range().IsWithin(-0x1p22, 0x1p22)) {
    return std::nullopt;
  }
  x.graph().budget().Consume(x.node().size());
  const std::vector<double> values = constant->value.ToDoubles();
  for (size_t i = 2; i < values.size(); ++i) {
    if (values[i] - values[i - 1] != values[1] - values[0]) return std::nullopt;
  }
  return Progression{
      static_cast<int>(std::ranges::find(x.dimensions(), 0) - x.dimensions().begin()), values[0],
      values[1] - values[0]};
}

// Handles the difference or comparison of two index vectors along different axes.
std::optional<Expr> TryApplyToProgressions(ScalarOp op, CellType cell, const Expr& a,
                                           const Expr& b) {
  if (a.node().rank() != 1 || b.node().rank() != 1 || a.dimensions() == b.dimensions() ||
      a.node().size() * b.node().size() <= kMaxAlwaysFoldedCells ||
      (op != ScalarOp::kAdd && op != ScalarOp::kSub && !GetSwappedComparison(op))) {
    return std::nullopt;
  }
  const std::optional<Progression> x = MatchProgression(a);
  const std::optional<Progression> y = MatchProgression(b);
  if (!x || !y || x->step != (op == ScalarOp::kAdd ? -y->step : y->step)) return std::nullopt;

  // The diagonals are sampled up the first column, and then along the first row.
  const DiagonalAxes axes{std::min(x->axis, y->axis), std::max(x->axis, y->axis)};
  const int64_t row_count = a.size(axes.row);
  Shape shape(a.rank(), 1);
  shape[axes.column] = row_count + a.size(axes.column) - 1;
  const auto sample = [&](const Progression& progression) {
    std::vector<double> values;
    for (int64_t diagonal = 1 - row_count; diagonal < a.size(axes.column); ++diagonal) {
      const int64_t index =
          std::max<int64_t>(progression.axis == axes.row ? -diagonal : diagonal, 0);
      values.push_back(progression.first + progression.step * static_cast<double>(index));
    }
    return Constant(a.graph(), Array::FromValues(CellType::kFloat, shape, values));
  };
  const Expr diagonals = Apply(op, cell, {sample(*x), sample(*y)});
  Shape broadcast_shape = a.shape();
  broadcast_shape[axes.row] = 1;
  broadcast_shape[axes.column] = shape[axes.column];
  return ExpandDiagonals(Broadcast(diagonals, broadcast_shape), axes, a.shape());
}

}  // namespace

std::optional<Expr> TryApplyAlongDiagonals(ScalarOp op, CellType cell,
                                           std::span<const Expr> operands) {
  if (!AreAllConstant(operands)) return std::nullopt;
  const std::optional<DiagonalAxes> axes = FindDiagonalAxes(operands);
  if (!axes) {
    if (operands.size() != 2) return std::nullopt;
    return TryApplyToProgressions(op, cell, operands[0], operands[1]);
  }
  std::vector<Expr> diagonals;
  for (const Expr& operand : operands) diagonals.push_back(ExtractDiagonals(operand, *axes));
  return ExpandDiagonals(Apply(op, cell, std::move(diagonals)), *axes, operands[0].shape());
}

std::optional<Expr> TryGatherAlongDiagonals(const Expr& table, std::span<const Expr> indexes,
                                            bool from_end) {
  if (table.stage() != Stage::kConstant || !AreAllConstant(indexes)) return std::nullopt;
  const std::optional<DiagonalAxes> axes = FindDiagonalAxes(indexes);
  if (!axes) return std::nullopt;
  Expr rows = table;
  for (const int axis : {axes->row, axes->column}) {
    const int table_axis = static_cast<int>(indexes.size()) + axis;
    if (table.VariesAlong(table_axis)) return std::nullopt;
    rows = Slice(rows, table_axis, 0, 1);
  }
  std::vector<Expr> diagonals;
  for (const Expr& index : indexes) diagonals.push_back(ExtractDiagonals(index, *axes));
  return ExpandDiagonals(Gather(rows, diagonals, from_end), *axes, indexes[0].shape());
}

}  // namespace oi
