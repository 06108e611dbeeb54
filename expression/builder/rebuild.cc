#include <utility>

#include "expression/axis_map.h"
#include "expression/builder.h"

namespace oi {
namespace {

// Rebuilds a node on new operands, with one overload for each node kind.
struct NodeRebuilder {
  Expr operator()(const InputOp&) const { return {graph, graph.AddNode(node)}; }
  Expr operator()(const ConstantOp&) const { return {graph, graph.AddNode(node)}; }
  Expr operator()(const ElementwiseOp& op) const {
    return Apply(op.op, node.cell, AlignOperands());
  }

  Expr operator()(const ReduceOp& op) const {
    return Squeeze(Reduce(op.aggregator, node.cell, AlignOperands()[0], GetReducedAxes()),
                   GetReducedAxes());
  }

  Expr operator()(const ContractOp&) const {
    const std::vector<Expr> aligned = AlignOperands();
    return Squeeze(Contract(node.cell, aligned[0], aligned[1], GetReducedAxes()), GetReducedAxes());
  }

  Expr operator()(const StridedViewOp& op) const {
    if (node.size() == operands[0].size() && op.strides == ComputeRowMajorStrides(node.shape)) {
      return Reshape(operands[0], node.shape);
    }
    if (const auto indexes = DelinearizeIndexes(op, node.shape, operands[0].shape())) {
      return MakeAffineView(operands[0], node.shape, *indexes);
    }
    return MakeStridedView(graph, Materialize(operands[0]).id(), node.shape, op);
  }

  Expr operator()(const GatherOp& op) const {
    const std::vector<Expr> aligned = AlignOperands();
    return Gather(aligned[0], {aligned.begin() + 1, aligned.end()}, op.from_end);
  }

  Expr operator()(const ConcatOp& op) const {
    std::vector<Expr> parts;
    Shape shape = node.shape;
    for (size_t i = 0; i < operands.size(); ++i) {
      shape[op.axis] = op.sizes[i];
      parts.push_back(AlignToLoopAxes(operands[i], node.operands[i], shape));
    }
    return Concat(parts, op.axis);
  }

  Expr operator()(const SortRankOp& op) const {
    return SortRank(AlignOperands()[0], op.axis, op.descending);
  }

  Expr operator()(const ForestOp& op) const {
    Shape row_shape = node.shape;
    if (op.forest->target_count > 1) row_shape.pop_back();
    Expr features = AlignToLoopAxes(operands[0], node.operands[0], row_shape);
    if (features.rank() == row_shape.size()) features = Unsqueeze(features, {0});
    return Reshape(ScoreForest(node.cell, op.forest, MoveAxis(features, 0, features.rank() - 1)),
                   node.shape);
  }

  std::vector<Expr> AlignOperands() const {
    const Shape loop_shape = node.GetLoopShape();
    std::vector<Expr> aligned;
    for (size_t i = 0; i < operands.size(); ++i) {
      aligned.push_back(AlignToLoopAxes(operands[i], node.operands[i], loop_shape));
    }
    return aligned;
  }

  Axes GetReducedAxes() const {
    return MakeAxisRange(node.rank(), node.rank() + static_cast<int>(node.reduced.size()));
  }

  Graph& graph;
  const Node& node;
  const std::vector<Expr>& operands;
};

}  // namespace

Expr RebuildNode(Graph& graph, const Node& node, const std::vector<Expr>& operands) {
  return std::visit(NodeRebuilder{graph, node, operands}, node.op);
}

Expr AlignToLoopAxes(const Expr& value, const Operand& operand, const Shape& loop_shape) {
  Shape shape;
  Axes dimensions;
  Axes loop_dimensions(loop_shape.size(), Expr::kBroadcast);
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (operand.axes[axis] == Operand::kIndexed) {
      shape.push_back(value.size(axis));
      dimensions.push_back(value.dimensions()[axis]);
    } else {
      loop_dimensions[operand.axes[axis]] = value.dimensions()[axis];
    }
  }
  shape.insert(shape.end(), loop_shape.begin(), loop_shape.end());
  dimensions.insert(dimensions.end(), loop_dimensions.begin(), loop_dimensions.end());
  return {value.graph(), value.id(), std::move(shape), std::move(dimensions)};
}

Expr GetAlignedOperand(const Expr& x, const Operand& operand, const Shape& loop_shape) {
  Operand use{x.id(), Axes(x.node().rank())};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.VariesAlong(axis)) use.axes[x.dimensions()[axis]] = axis;
  }
  return AlignToLoopAxes(Expr(x.graph(), operand.node), ComposeOperand(use, operand, x.rank()),
                         loop_shape);
}

std::vector<Expr> GetAlignedOperands(const Expr& x) {
  const Node& node = x.node();
  Shape loop_shape = x.shape();
  loop_shape.insert(loop_shape.end(), node.reduced.begin(), node.reduced.end());
  std::vector<Expr> operands;
  operands.reserve(node.operands.size());
  for (const Operand& operand : node.operands) {
    operands.push_back(GetAlignedOperand(x, operand, loop_shape));
  }
  return operands;
}

}  // namespace oi
