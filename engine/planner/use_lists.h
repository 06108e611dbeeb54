#pragma once

#include <span>
#include <vector>

#include "expression/program.h"

namespace oi {

// The users of each node of a program. Only nodes that a root depends on count as users.
class UseLists {
 public:
  explicit UseLists(const Program& program);

  // The nodes reachable from the outputs and checks, in ascending order of id.
  std::span<const NodeId> nodes() const { return nodes_; }

  // Distinct, in ascending order of id.
  std::span<const NodeId> users(NodeId id) const;

  // Whether `id` is an output or is read by a check.
  bool IsRoot(NodeId id) const { return is_root_[id]; }

  // Returns kNoNode if `id` is a root or has several users.
  NodeId GetSingleUser(NodeId id) const;

 private:
  std::vector<NodeId> nodes_;
  std::vector<NodeId> users_;
  std::vector<size_t> first_user_;  // Per node, an offset into `users_`.
  std::vector<bool> is_root_;
};

}  // namespace oi
