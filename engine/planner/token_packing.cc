#include "engine/planner/token_packing.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "expression/cost_model.h"
#include "expression/patterns.h"

namespace oi {
namespace {

bool ContractsWithWeights(const Graph& graph, const Node& node) {
  return node.As<ContractOp>() != nullptr &&
         std::ranges::any_of(node.operands, [&](const Operand& operand) {
           const Node& value = graph[operand.node];
           const Node& table =
               value.As<GatherOp>() != nullptr ? graph[value.operands[0].node] : value;
           return table.stage == Stage::kConstant && table.rank() > 1;
         });
}

bool HasOnlyRowExtent(const PlanningContext& context, NodeId id, const NodeExtent& extent) {
  const auto extents = context.extents.GetAll(id);
  return context.graph()[id].rank() > 0 && !extents.empty() && extents[0] == extent &&
         std::ranges::none_of(extents.subspan(1), [](const auto& x) { return x.has_value(); });
}

}  // namespace

void ChooseTokenExtent(PlanningContext& context) {
  if (context.extents.empty()) return;
  const Graph& graph = context.graph();
  std::map<std::pair<NodeId, int64_t>, double> work_by_rows;
  for (const NodeId id : context.uses.nodes()) {
    const std::optional<NodeExtent> extent = context.extents.Find(id, 0);
    if (extent && graph[extent->length].stage == Stage::kDocument &&
        HasOnlyRowExtent(context, id, {extent->length}) && ContractsWithWeights(graph, graph[id])) {
      work_by_rows[{extent->length, graph[id].shape[0]}] += EstimateCost(graph[id]);
    }
  }
  if (work_by_rows.empty()) return;
  const auto get_work = [](const auto& entry) { return entry.second; };
  const auto [length, bound] = std::ranges::max_element(work_by_rows, {}, get_work)->first;
  context.token_extent = {length};
  context.token_bound = bound;
}

bool CanPackMatch(const PlanningContext& context, const KernelMatch& match,
                  const NodeExtent& extent, absl::FunctionRef<bool(NodeId)> is_token_major) {
  const Graph& graph = context.graph();
  std::vector<NodeId> nodes = match.intermediates;
  nodes.append_range(match.results);
  if (std::ranges::none_of(nodes,
                           [&](NodeId id) { return ContractsWithWeights(graph, graph[id]); })) {
    return false;
  }
  std::vector<NodeId> row_operands;
  for (const NodeId id : nodes) {
    const Node& node = graph[id];
    if (node.stage != Stage::kDocument || node.rank() == 0) continue;
    if (!HasOnlyRowExtent(context, id, extent) || node.As<StridedViewOp>() != nullptr) return false;
    for (const Operand& operand : node.operands) {
      const bool is_input = std::ranges::contains(match.inputs, operand.node);
      const bool is_document_value = graph[operand.node].stage == Stage::kDocument;
      if (!HasAxis(operand, 0)) {
        if (is_input && is_document_value && !operand.axes.empty()) return false;
      } else if (operand.axes[0] != 0 || !is_document_value) {
        return false;
      } else {
        row_operands.push_back(operand.node);
      }
      // The total row count is not a document's length.
      if (operand.node == extent.length) return false;
    }
  }
  return std::ranges::all_of(match.results, is_token_major) &&
         std::ranges::all_of(match.inputs, [&](NodeId id) {
           if (graph[id].stage != Stage::kDocument || id == extent.length) return true;
           if (graph[id].rank() == 0) return match.reads_packed_documents;
           return std::ranges::contains(row_operands, id) &&
                  HasOnlyRowExtent(context, id, extent) && is_token_major(id);
         });
}

}  // namespace oi
