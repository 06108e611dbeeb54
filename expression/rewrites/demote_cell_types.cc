// Demotes a double node to float if its value is only copied or selected before it is rounded to
// float. This is common in ranking expressions, where lambdas and scalars compute in double.
// Results are bit-identical.
//
//   Before: float(select(c, double(a * b), x))
//   After:  select(c, float(a * b), x)
#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"

namespace oi::rewrites {
namespace {

using enum ScalarOp;

// Whether rounding the operand at `operand_index` is equivalent to rounding the node's result.
struct CommutesWithRoundingVisitor {
  bool operator()(const InputOp&) const { return false; }
  bool operator()(const ConstantOp&) const { return false; }
  bool operator()(const ElementwiseOp& op) const {
    if (op.op == kSelect) return operand_index > 0;
    return op.op == kCast || op.op == kNeg || op.op == kAbs || op.op == kRelu || op.op == kMin ||
           op.op == kMax;
  }
  bool operator()(const ReduceOp& op) const { return IsMinOrMax(op.aggregator); }
  bool operator()(const ContractOp&) const { return false; }
  bool operator()(const StridedViewOp&) const { return true; }
  bool operator()(const GatherOp&) const { return operand_index == 0; }
  bool operator()(const ConcatOp&) const { return true; }
  bool operator()(const SortRankOp&) const { return false; }
  bool operator()(const ForestOp&) const { return false; }

  size_t operand_index;
};

}  // namespace

void DemoteCellTypes(Program& program) {
  Graph& graph = program.graph;
  std::vector<bool> needs_double(graph.size());
  for (const NodeId root : program.GetRoots()) {
    if (root != kNoNode) needs_double[root] = true;
  }
  const auto can_demote = [&](NodeId id) {
    return graph[id].cell == CellType::kDouble && !needs_double[id];
  };
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool rounds_to_float = node.cell == CellType::kFloat || can_demote(id);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (!rounds_to_float || !std::visit(CommutesWithRoundingVisitor{i}, node.op))
        needs_double[node.operands[i].node] = true;
    }
  }

  Rewriter rewriter(program);
  rewriter.ReplaceNodes([&](NodeId id) -> std::optional<Expr> {
    if (!can_demote(id) || graph[id].As<InputOp>() != nullptr) return rewriter.RebuildIfNeeded(id);
    if (graph[id].As<ConstantOp>() != nullptr) return Apply(kCast, CellType::kFloat, {{graph, id}});
    Node demoted = graph[id];
    demoted.cell = CellType::kFloat;
    return rewriter.RebuildWithCurrentOperands(demoted);
  });
}

}  // namespace oi::rewrites
