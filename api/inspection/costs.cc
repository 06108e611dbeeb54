#include "api/inspection/costs.h"

#include <algorithm>
#include <map>

#include "expression/cost_model.h"

namespace onnx_import {
namespace {

constexpr size_t kMaxReportedNodes = 8;

// Counts thresholds, set members and leaf values.
double CountParameters(const oi::Forest& forest) {
  size_t count = forest.splits.size() + forest.leaf_values.size();
  for (const std::vector<double>& set : forest.sets) count += set.size();
  return static_cast<double>(count);
}

Cost EstimateNodeCost(const oi::Node& node) {
  Cost cost;
  (node.As<oi::ContractOp>() != nullptr ? cost.multiply_adds : cost.other_operations) =
      oi::EstimateCost(node);
  if (node.As<oi::ConstantOp>() != nullptr && node.size() > 1) {
    cost.parameters = static_cast<double>(node.size());
    cost.bytes = cost.parameters * static_cast<double>(GetCellBytes(node.cell));
  } else if (const auto* op = node.As<oi::ForestOp>()) {
    cost.parameters = CountParameters(*op->forest);
    cost.bytes = cost.parameters * sizeof(float);
  }
  return cost;
}

void AccumulateCost(const Cost& part, Cost& total) {
  total.parameters += part.parameters;
  total.bytes += part.bytes;
  total.multiply_adds += part.multiply_adds;
  total.other_operations += part.other_operations;
}

// Marks each node that depends on the document, and each constant that a marked node reads.
std::vector<bool> FindPerDocumentNodes(const oi::Graph& graph) {
  std::vector<bool> marked(graph.size());
  for (oi::NodeId id = graph.size(); id-- > 0;) {
    if (graph[id].stage == oi::Stage::kDocument) marked[id] = true;
    for (const oi::Operand& operand : graph[id].operands) {
      if (marked[id] && graph[operand.node].stage == oi::Stage::kConstant)
        marked[operand.node] = true;
    }
  }
  return marked;
}

}  // namespace

Costs EstimateCosts(const oi::Program& program) {
  const std::vector<bool> is_per_document = FindPerDocumentNodes(program.graph);
  Costs costs;
  std::map<std::pair<oi::OriginId, bool>, Cost> by_origin;
  for (const oi::NodeId id : program.graph.FindReachable(program.GetRoots())) {
    const oi::Node& node = program.graph[id];
    const Cost cost = EstimateNodeCost(node);
    AccumulateCost(cost, is_per_document[id] ? costs.per_document : costs.per_query);
    if (node.origin != oi::kNoOrigin && cost.operations() > 0) {
      AccumulateCost(cost, by_origin[{node.origin, !is_per_document[id]}]);
    }
  }
  std::vector<std::pair<std::pair<oi::OriginId, bool>, Cost>> ranked(by_origin.begin(),
                                                                     by_origin.end());
  std::ranges::stable_sort(ranked, std::greater(),
                           [](const auto& entry) { return entry.second.operations(); });
  ranked.resize(std::min(ranked.size(), kMaxReportedNodes));
  for (const auto& [key, cost] : ranked)
    costs.costliest.push_back({program.origins[key.first], key.second, cost});
  return costs;
}

}  // namespace onnx_import
