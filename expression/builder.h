// The IR builder. Lowerings, the parser and rewrites create all nodes through these functions,
// which broadcast by NumPy's rule, handle empty arrays, deduplicate nodes, fold constants, and
// remove operations that are exact identities. A result may therefore be any node with the correct
// values, and its cell type may be narrower than the requested one. Incompatible shapes throw an
// Error.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "expression/expr.h"

namespace oi {

// Leaves (builder/leaves.cc).

Expr MakeInput(Graph& graph, int index, CellType cell, const Shape& shape, Stage stage,
               const ValueRange& range = {});
Expr Constant(Graph& graph, const Array& value);
Expr Number(Graph& graph, double value);

// Returns the constant [0, 1, ..., size - 1].
Expr Iota(Graph& graph, int64_t size);

// Returns the value of `x`, whose stage must be kConstant, in the shape of `x`.
Array EvaluateConstant(const Expr& x);

// Arithmetic (builder/arithmetic.cc). The result is rounded to the cell type `cell`.

Expr Apply(ScalarOp op, CellType cell, std::vector<Expr> operands);

// The result keeps `axes`, with size 1. Reducing zero cells yields the aggregator's identity.
Expr Reduce(Aggregator aggregator, CellType cell, const Expr& x, const Axes& axes);

// Equivalent to Reduce(kSum) of `a * b`, but does not materialize the product.
Expr Contract(CellType cell, const Expr& a, const Expr& b, const Axes& axes);

// Returns the 0-based position of each cell in a stable sort along `axis`. See SortRankOp.
Expr SortRank(const Expr& x, int axis, bool descending);

// Maps `features` of shape [..., feature_count] to scores of shape [..., target_count].
Expr ScoreForest(CellType cell, std::shared_ptr<const Forest> forest, const Expr& features);

// Views that may need a node (builder/views.cc).

// The index into one source axis, `start + dot(steps, i)`, for the result's index vector i.
struct AffineIndex {
  int64_t start = 0;
  Strides steps;
};

// `indexes` has one entry for each axis of `x`. Throws if an index goes out of bounds.
Expr MakeAffineView(const Expr& x, const Shape& shape, const std::vector<AffineIndex>& indexes);

// The cell at index vector i is the cell of the node `source` at the row-major offset `op.offset +
// dot(op.strides, i)`, which must be in bounds.
Expr MakeStridedView(Graph& graph, NodeId source, const Shape& shape, const StridedViewOp& op);

// Converts per-axis `indexes` into a buffer with the strides `layout` to the offset and strides of
// a view with `rank` axes.
StridedViewOp LinearizeIndexes(const std::vector<AffineIndex>& indexes, const Strides& layout,
                               size_t rank);

// The inverse of LinearizeIndexes, for a row-major source of shape `source` and a view of `shape`.
// Returns nullopt if a step carries from one source dimension into the next, as in a reshape that
// merges dimensions.
std::optional<std::vector<AffineIndex>> DelinearizeIndexes(const StridedViewOp& op,
                                                           const Shape& shape, const Shape& source);

Expr Slice(const Expr& x, int axis, int64_t start, int64_t count, int64_t step = 1);
Expr Reshape(const Expr& x, const Shape& shape);

// Returns `x` backed by a node whose dimensions are exactly the axes of `x` with size > 1, in
// order.
Expr Materialize(const Expr& x);

// Data movement (builder/data_movement.cc).

// Axes other than `axis` are broadcast. Empty parts are skipped.
Expr Concat(const std::vector<Expr>& parts, int axis);

// `indexes[i]` indexes axis i of `table`. The indexes and the remaining axes of `table` are
// broadcast to the result's shape. See GatherOp.
Expr Gather(const Expr& table, const std::vector<Expr>& indexes, bool from_end = false);

// Access to operands, and rebuilding of nodes (builder/rebuild.cc).

// Builds the operation of `node` on new `operands`, each in the shape of the node that it replaces.
// The result has the shape of `node`.
Expr RebuildNode(Graph& graph, const Node& node, const std::vector<Expr>& operands);

// Applies the axis map of `operand` to `value`, which has the shape of `operand.node`. The result's
// axes are the operand's kIndexed dimensions, followed by the axes of `loop_shape`.
Expr AlignToLoopAxes(const Expr& value, const Operand& operand, const Shape& loop_shape);

// Returns `operand`, an operand of `x.node()`, broadcast to `loop_shape`. The result's axes are the
// operand's kIndexed dimensions, then the axes of `x`, then the node's reduced axes.
Expr GetAlignedOperand(const Expr& x, const Operand& operand, const Shape& loop_shape);

// GetAlignedOperand for each operand of `x.node()`, which must not be a ConcatOp. The operands of
// an elementwise node have the shape of `x`.
std::vector<Expr> GetAlignedOperands(const Expr& x);

}  // namespace oi
