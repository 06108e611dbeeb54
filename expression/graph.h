#pragma once

#include <deque>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/limits.h"
#include "expression/constant_cache.h"
#include "expression/node.h"
#include "expression/origin_tracker.h"
#include "expression/work_budget.h"

namespace oi {

// An append-only, hash-consed set of nodes. References to nodes stay valid. Create nodes with the
// functions of builder.h.
class Graph {
 public:
  explicit Graph(const Limits& limits = {}) : budget_(limits) {}

  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const Limits& limits() const { return budget_.limits(); }

  // Returns the id of an equivalent node if one exists. A node without an origin gets
  // `origin_tracker().current()`.
  NodeId AddNode(Node node);

  // Moves a node out of the graph. Afterwards, only further TakeNode calls are valid.
  Node TakeNode(NodeId id) { return std::move(nodes_[id]); }

  // Does nothing if the node already has a name, or if `id` is kNoNode.
  void SetNameIfEmpty(NodeId id, const std::string& name);

  // Returns `roots` and their transitive operands in ascending order of id. Skips kNoNode.
  std::vector<NodeId> FindReachable(std::span<const NodeId> roots) const;

  // The builder's state. The graph owns it so that it is reachable from every Expr, and persists
  // from one pass to the next. Only a non-const graph exposes it.
  WorkBudget& budget() { return budget_; }
  ConstantCache& constant_cache() { return constant_cache_; }
  OriginTracker& origin_tracker() { return origin_tracker_; }

 private:
  std::deque<Node> nodes_;
  // On a hash collision, a node is stored under the next unused hash value.
  absl::flat_hash_map<size_t, NodeId> ids_by_hash_;

  WorkBudget budget_;
  ConstantCache constant_cache_;
  OriginTracker origin_tracker_;
};

// Formats a node on one line, for tests and debugging: `%3 float[4] = contract<8> %1(1) %2(1,0)`.
std::string ToString(const Graph& graph, NodeId id);

}  // namespace oi
