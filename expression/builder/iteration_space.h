// Internal to the builder: maps array axes to a node's loop axes, and adds the node.
#pragma once

#include <span>
#include <vector>

#include "expression/expr.h"

namespace oi {

// Constants up to this size are folded even if their operands are smaller.
inline constexpr int64_t kMaxAlwaysFoldedCells = 1024;

// Broadcasts `operands` in place to their common shape, and returns that shape.
Shape BroadcastAll(std::span<Expr> operands);

// The loop nest of a node whose operands have the axes of `shape`.
class IterationSpace {
 public:
  // `output_axes` become the node's dimensions, in that order, and `reduced` its reduced axes.
  IterationSpace(Shape shape, Axes output_axes, const Axes& reduced = {});

  // Returns the axes, other than `excluded`, along which any operand varies. They are in the
  // dimension order of the first non-constant operand that has all of them, so that an operation on
  // a transposed value reads it contiguously.
  static Axes FindVaryingAxes(std::span<const Expr> operands, const Axes& excluded = {});

  int loop_axis(int axis) const { return loop_axes_[axis]; }

  // If `x` has a higher rank than the iteration space, its extra leading axes become kIndexed.
  Operand MakeOperand(const Expr& x) const;

  // Sets the shapes and stage of `node`, and adds it to `graph`. A constant node is folded unless
  // its value would be much larger than its operands. `node.range` must be the range before
  // rounding.
  Expr AddNode(Graph& graph, Node node) const;

 private:
  Shape shape_;  // The result's shape, in which reduced axes have size 1.
  Axes output_axes_;
  Shape reduced_shape_;
  Axes loop_axes_;
};

// Consumes the graph's work budget for evaluating `roots`, which must be constant.
void ConsumeEvaluationBudget(Graph& graph, std::span<const NodeId> roots);

}  // namespace oi
