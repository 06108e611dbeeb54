#include "engine/planner/constant_evaluator.h"

#include <algorithm>
#include <vector>

#include "expression/evaluator.h"

namespace oi {

ConstantEvaluator::ConstantEvaluator(const Graph& graph, const UseLists& uses)
    : graph_(graph), uses_(uses) {
  // One pass over the weights is not counted.
  double work = 0;
  for (const NodeId id : uses.nodes()) {
    const Node& node = graph[id];
    if (node.stage != Stage::kConstant || node.As<StridedViewOp>() != nullptr) continue;
    const double iteration_count =
        static_cast<double>(node.size()) * static_cast<double>(CountCells(node.reduced));
    work += node.As<ConstantOp>() != nullptr ? -iteration_count : iteration_count;
  }
  graph.limits().Check(&Limits::work, static_cast<int64_t>(std::min(work, 0x1p62)));
}

Array ConstantEvaluator::Evaluate(NodeId id) {
  if (const auto* constant = graph_[id].As<ConstantOp>()) return constant->value;
  for (std::vector<NodeId> pending = {id}; !cache_.contains(id);) {
    const NodeId next = pending.back();
    if (cache_.contains(next)) {
      pending.pop_back();
      continue;
    }
    const Node& node = graph_[next];
    std::vector<Array> operands;
    for (const Operand& operand : node.operands) {
      if (graph_[operand.node].As<ConstantOp>() != nullptr || cache_.contains(operand.node)) {
        operands.push_back(Evaluate(operand.node));
      } else {
        pending.push_back(operand.node);
      }
    }
    if (pending.back() != next) continue;
    pending.pop_back();
    graph_.limits().Check(&Limits::computed_cells, node.size());
    const auto* view = node.As<StridedViewOp>();
    cache_[next] = view != nullptr
                       ? operands[0].ToContiguous().View(node.shape, view->strides, view->offset)
                       : EvaluateNode(node, operands);
    // Evict the operands that have no other user.
    for (const Operand& operand : node.operands) {
      if (uses_.GetSingleUser(operand.node) == next) cache_.erase(operand.node);
    }
  }
  return cache_[id];
}

}  // namespace oi
