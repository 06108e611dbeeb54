#include "expression/graph.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace oi {

NodeId Graph::AddNode(Node node) {
  size_t hash = HashNode(node);
  for (auto entry = ids_by_hash_.find(hash); entry != ids_by_hash_.end();
       entry = ids_by_hash_.find(++hash)) {
    if (AreEquivalent(nodes_[entry->second], node)) return entry->second;
  }
  limits().Check(&Limits::nodes, size() + 1);
  if (node.origin == kNoOrigin) node.origin = origin_tracker_.current();
  ids_by_hash_.emplace(hash, size());
  nodes_.push_back(std::move(node));
  return size() - 1;
}

void Graph::SetNameIfEmpty(NodeId id, const std::string& name) {
  if (id != kNoNode && nodes_[id].name.empty()) nodes_[id].name = name;
}

std::vector<NodeId> Graph::FindReachable(std::span<const NodeId> roots) const {
  absl::flat_hash_set<NodeId> visited = {kNoNode};
  std::vector<NodeId> reachable;
  for (const NodeId root : roots) {
    if (visited.insert(root).second) reachable.push_back(root);
  }
  for (size_t next = 0; next < reachable.size(); ++next) {
    for (const Operand& operand : nodes_[reachable[next]].operands) {
      if (visited.insert(operand.node).second) reachable.push_back(operand.node);
    }
  }
  std::ranges::sort(reachable);
  return reachable;
}

std::string ToString(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::string text =
      absl::StrCat("%", id, " ", ToString(node.cell), ToString(node.shape), " = ", FormatOp(node));
  if (!node.reduced.empty()) absl::StrAppend(&text, "<", absl::StrJoin(node.reduced, ","), ">");
  const auto append_axis = [](std::string* axes, int axis) {
    *axes += axis == Operand::kIndexed ? "*" : std::to_string(axis);
  };
  for (const Operand& operand : node.operands) {
    absl::StrAppend(&text, " %", operand.node, "(", absl::StrJoin(operand.axes, ",", append_axis),
                    ")");
  }
  return text;
}

}  // namespace oi
