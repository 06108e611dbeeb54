#include "expression/top_k.h"

#include "expression/axis_map.h"
#include "expression/patterns.h"

namespace oi {

std::optional<TopKPattern> MatchTopK(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const auto* reduce = node.As<ReduceOp>();
  if (reduce == nullptr || reduce->aggregator != Aggregator::kMax || node.reduced.size() != 1 ||
      !graph[node.operands[0].node].Is(ScalarOp::kSelect)) {
    return std::nullopt;
  }
  const std::vector<Operand> select = ComposeOperands(graph, node.operands[0]);
  if (!graph[select[0].node].Is(ScalarOp::kEqual)) return std::nullopt;
  const std::vector<Operand> compared = ComposeOperands(graph, select[0]);
  const auto* sort = graph[compared[0].node].As<SortRankOp>();
  const ValueRange& positions = graph[compared[1].node].range;
  const int axis = node.rank();
  if (sort == nullptr || compared[0].axes[sort->axis] != axis || HasAxis(compared[1], axis) ||
      !positions.integral || !positions.IsWithin(0, static_cast<double>(node.reduced[0] - 1)) ||
      MatchScalarConstant(graph[select[2].node]) != 0 || select[1].axes != Axes{axis} ||
      !IsIotaConstant(graph[select[1].node], 0)) {
    return std::nullopt;
  }
  // No node on the path of an index may round it.
  for (const NodeId holder : {compared[0].node, node.operands[0].node, id}) {
    const CellType cell = graph[holder].cell;
    if (cell != CellType::kDouble && (cell != CellType::kFloat || node.reduced[0] > 1 << 24))
      return std::nullopt;
  }
  return TopKPattern{.keys = ComposeOperands(graph, compared[0])[0],
                     .positions = compared[1],
                     .k = static_cast<int64_t>(positions.high) + 1,
                     .descending = sort->descending,
                     .intermediates = {compared[0].node, select[0].node, node.operands[0].node}};
}

}  // namespace oi
