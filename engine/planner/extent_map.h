#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "expression/graph.h"

namespace oi {

// The planning-time form of Extent: `scale * length + offset`, clamped to [1, size of the axis].
struct NodeExtent {
  NodeId length = kNoNode;  // A scalar node with integer values.
  int64_t scale = 1;        // Positive.
  int64_t offset = 0;

  bool operator==(const NodeExtent&) const = default;
};

// One entry per axis. An axis without an extent has its static size.
using AxisExtents = std::vector<std::optional<NodeExtent>>;

// The run-time extents of the loop axes of nodes. Along a dimension, no user needs the cells beyond
// the extent. Along a reduced axis, they are not part of the reduction.
class ExtentMap {
 public:
  bool empty() const { return extents_.empty(); }

  // The length nodes must not depend on `id`.
  void Insert(NodeId id, AxisExtents extents) {
    const auto has_value = [](const auto& extent) { return extent.has_value(); };
    if (std::ranges::any_of(extents, has_value)) extents_[id] = std::move(extents);
  }

  // Returns an empty span if no axis of `id` has an extent.
  std::span<const std::optional<NodeExtent>> GetAll(NodeId id) const {
    const auto found = extents_.find(id);
    if (found == extents_.end()) return {};
    return found->second;
  }

  std::optional<NodeExtent> Find(NodeId id, int axis) const {
    const auto extents = GetAll(id);
    return axis < std::ssize(extents) ? extents[axis] : std::nullopt;
  }

  bool HasReductionExtent(const Graph& graph, NodeId id) const {
    for (int axis = graph[id].rank(); axis < std::ssize(GetAll(id)); ++axis) {
      if (Find(id, axis)) return true;
    }
    return false;
  }

 private:
  absl::flat_hash_map<NodeId, AxisExtents> extents_;
};

}  // namespace oi
