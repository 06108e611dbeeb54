// Partitions nodes into fusion groups, each of which becomes one step.
#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "engine/planner/planning_context.h"

namespace oi {

// The target cell count of a tile's largest value. Several such values fit in the L1 cache.
inline constexpr int64_t kTileCells = 2048;

// Elementwise nodes, reductions and contractions. Only the last member has users outside the group.
struct FusionGroup {
  static constexpr int kAbsent = -1;

  struct Member {
    NodeId id = kNoNode;
    Axes dimensions;  // Maps each dimension of the result to this member's dimension, or kAbsent.
  };

  std::vector<Member> members;  // In order of id.
  Axes tileable_dimensions;     // The result's dimensions that every member has.
  int64_t max_iterations = 0;   // The largest iteration count of any member.
};

// The node kinds that a fused step can compute.
using FusibleOp = std::variant<ElementwiseOp, ReduceOp, ContractOp>;

// Returns the operation of `node`, or nullopt if it cannot be fused.
std::optional<FusibleOp> MatchFusibleOp(const Node& node);
inline bool IsFusible(const Node& node) { return MatchFusibleOp(node).has_value(); }

// `nodes` must be fusible and sorted by id. A node with stored[id] set is the last of its group.
std::vector<FusionGroup> BuildFusionGroups(const PlanningContext& context,
                                           std::span<const NodeId> nodes,
                                           const std::vector<bool>& stored);

}  // namespace oi
