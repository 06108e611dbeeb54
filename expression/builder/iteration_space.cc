#include "expression/builder/iteration_space.h"

#include <algorithm>
#include <utility>

#include "expression/builder.h"
#include "expression/evaluator.h"

namespace oi {
namespace {

void ConsumeNodeBudget(Graph& graph, const Node& node, int64_t cells_read) {
  // Weights of any size may be scaled or converted. Limits::computed_cells applies only to a result
  // that is larger than its operands.
  if (node.size() > cells_read) graph.limits().Check(&Limits::computed_cells, node.size());
  graph.budget().Consume(
      std::max(CountCells(node.GetLoopShape()), WorkBudget::kWorkPerCell * node.size()));
}

}  // namespace

Shape BroadcastAll(std::span<Expr> operands) {
  Shape shape = operands[0].shape();
  for (const Expr& operand : operands) {
    if (operand.shape() != shape) shape = BroadcastShapes(shape, operand.shape());
  }
  for (Expr& operand : operands) {
    if (operand.shape() != shape) operand = Broadcast(operand, shape);
  }
  return shape;
}

IterationSpace::IterationSpace(Shape shape, Axes output_axes, const Axes& reduced)
    : shape_(std::move(shape)),
      output_axes_(std::move(output_axes)),
      loop_axes_(shape_.size(), Operand::kIndexed) {
  int next = 0;
  for (const int axis : output_axes_) loop_axes_[axis] = next++;
  for (const int axis : reduced) {
    loop_axes_[axis] = next++;
    reduced_shape_.push_back(std::exchange(shape_[axis], 1));
  }
}

Axes IterationSpace::FindVaryingAxes(std::span<const Expr> operands, const Axes& excluded) {
  Axes axes;
  for (int axis = 0; axis < operands[0].rank(); ++axis) {
    const auto varies = [&](const Expr& operand) { return operand.VariesAlong(axis); };
    if (std::ranges::any_of(operands, varies) && !std::ranges::contains(excluded, axis)) {
      axes.push_back(axis);
    }
  }
  for (const Expr& operand : operands) {
    const auto varies = [&](int axis) { return operand.VariesAlong(axis); };
    if (operand.stage() != Stage::kConstant && std::ranges::all_of(axes, varies)) {
      std::ranges::sort(axes, {}, [&](int axis) { return operand.dimensions()[axis]; });
      break;
    }
  }
  return axes;
}

Operand IterationSpace::MakeOperand(const Expr& x) const {
  Operand operand{x.id(), Axes(x.node().rank(), Operand::kIndexed)};
  const int indexed_axis_count = x.rank() - static_cast<int>(shape_.size());
  for (int axis = indexed_axis_count; axis < x.rank(); ++axis) {
    if (x.VariesAlong(axis)) {
      operand.axes[x.dimensions()[axis]] = loop_axes_[axis - indexed_axis_count];
    }
  }
  return operand;
}

Expr IterationSpace::AddNode(Graph& graph, Node node) const {
  for (const int axis : output_axes_) node.shape.push_back(shape_[axis]);
  node.reduced = reduced_shape_;
  if (node.cell == CellType::kDouble && node.range.IsExactInFloat()) node.cell = CellType::kFloat;
  node.range = RoundRange(node.range, node.cell);

  SmallVector<NodeId> sources;
  int64_t constant_cells = 0;
  for (const Operand& operand : node.operands) {
    const Node& source = graph[operand.node];
    node.stage = std::max(node.stage, source.stage);
    sources.push_back(operand.node);
    if (source.As<ConstantOp>() != nullptr) constant_cells += source.size();
  }

  Expr result;
  if (node.stage == Stage::kConstant &&
      node.size() <= std::max(constant_cells, kMaxAlwaysFoldedCells)) {
    NodeId uncached = kNoNode;
    NodeId& folded = constant_cells > kMaxAlwaysFoldedCells
                         ? graph.constant_cache().GetFoldedSlot(graph.AddNode(node))
                         : uncached;
    if (folded == kNoNode) {
      ConsumeEvaluationBudget(graph, sources);
      ConsumeNodeBudget(graph, node, constant_cells);
      folded = Constant(graph, EvaluateNode(node, Evaluate(graph, sources))).id();
    }
    result = Broadcast(Expr(graph, folded), node.shape);
  } else {
    result = Expr(graph, graph.AddNode(std::move(node)));
  }
  Axes dimensions(shape_.size(), Expr::kBroadcast);
  for (size_t i = 0; i < output_axes_.size(); ++i) {
    dimensions[output_axes_[i]] = result.dimensions()[i];
  }
  return {graph, result.id(), shape_, std::move(dimensions)};
}

void ConsumeEvaluationBudget(Graph& graph, std::span<const NodeId> roots) {
  for (const NodeId id : graph.FindReachable(roots)) {
    if (graph[id].As<ConstantOp>() == nullptr) ConsumeNodeBudget(graph, graph[id], 0);
  }
}

}  // namespace oi
