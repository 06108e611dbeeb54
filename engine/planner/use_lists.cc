#include "engine/planner/use_lists.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace oi {

UseLists::UseLists(const Program& program)
    : first_user_(program.graph.size() + 1), is_root_(program.graph.size()) {
  const Graph& graph = program.graph;
  for (const NodeId root : program.GetRoots()) {
    if (root != kNoNode) is_root_[root] = true;
  }
  std::vector<std::pair<NodeId, NodeId>> uses;  // (operand, user), in descending order of user.
  std::vector<NodeId> last_seen_by(graph.size(), kNoNode);
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!is_root_[id] && last_seen_by[id] == kNoNode) continue;
    nodes_.push_back(id);
    for (const Operand& operand : graph[id].operands) {
      if (std::exchange(last_seen_by[operand.node], id) == id) continue;
      uses.emplace_back(operand.node, id);
      ++first_user_[operand.node];
    }
  }
  std::ranges::reverse(nodes_);
  std::partial_sum(first_user_.begin(), first_user_.end(), first_user_.begin());
  users_.resize(uses.size());
  for (const auto& [operand, user] : uses) users_[--first_user_[operand]] = user;
}

std::span<const NodeId> UseLists::users(NodeId id) const {
  return std::span(users_).subspan(first_user_[id], first_user_[id + 1] - first_user_[id]);
}

NodeId UseLists::GetSingleUser(NodeId id) const {
  return !IsRoot(id) && users(id).size() == 1 ? users(id)[0] : kNoNode;
}

}  // namespace oi
