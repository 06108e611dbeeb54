#include "engine/fusion/groups.h"

#include <algorithm>
#include <utility>

namespace oi {
namespace {

// Bounds the cost of selecting a group's layout.
constexpr size_t kMaxMembers = 256;

int64_t CountIterations(const Node& node) { return node.size() * CountCells(node.reduced); }

// Visits users before their operands. A node joins a group if all its users are in that group,
// unless the group would then have no axis along which it can be split into small tiles.
class GroupBuilder {
 public:
  explicit GroupBuilder(const PlanningContext& context)
      : extents_(context.extents), graph_(context.graph()), candidates_(graph_.size()) {}

  void VisitNode(NodeId id, bool stored) {
    Candidate candidate = std::move(candidates_[id]);
    if (stored || candidate.group < 0 || !TryJoinGroup(id, candidate)) candidate = StartGroup(id);
    for (const Operand& operand : graph_[id].operands) PropagateToOperand(operand, candidate);
    groups_[candidate.group].members.push_back({id, std::move(candidate.dimensions)});
  }

  std::vector<FusionGroup> Finish() && {
    for (FusionGroup& group : groups_) std::ranges::reverse(group.members);
    return std::move(groups_);
  }

 private:
  static constexpr int kNoGroup = -1;
  static constexpr int kMultipleGroups = -2;

  // The group that a node's users so far belong to.
  struct Candidate {
    int group = kNoGroup;
    Axes dimensions;  // As in FusionGroup::Member; kAbsent where the users disagree.
  };

  Candidate StartGroup(NodeId id) {
    const Node& node = graph_[id];
    Candidate candidate{static_cast<int>(groups_.size())};
    for (int dimension = 0; dimension < node.rank(); ++dimension) {
      candidate.dimensions.push_back(dimension);
    }
    Axes tileable_dimensions = candidate.dimensions;
    tileable_dimensions.EraseIf([&](int dimension) { return !extents_.Find(id, dimension); });
    if (tileable_dimensions.empty()) tileable_dimensions = candidate.dimensions;
    groups_.push_back({.tileable_dimensions = std::move(tileable_dimensions),
                       .max_iterations = CountIterations(node)});
    return candidate;
  }

  bool TryJoinGroup(NodeId id, const Candidate& candidate) {
    FusionGroup& group = groups_[candidate.group];
    const NodeId result = group.members.front().id;
    if (group.members.size() == kMaxMembers || graph_[id].stage != graph_[result].stage) {
      return false;
    }
    Axes tileable_dimensions = group.tileable_dimensions;
    tileable_dimensions.EraseIf([&](int i) {
      return candidate.dimensions[i] == FusionGroup::kAbsent ||
             extents_.Find(id, candidate.dimensions[i]) != extents_.Find(result, i);
    });
    // The tile size is chosen for the static shape. Unless the tiled axis is the one with a
    // run-time extent, tiles would be too small for short documents.
    const int64_t max_iterations = std::max(group.max_iterations, CountIterations(graph_[id]));
    const auto has_extent = [&](int i) { return extents_.Find(result, i).has_value(); };
    if ((!extents_.GetAll(id).empty() || !extents_.GetAll(result).empty()) &&
        max_iterations > kTileCells && std::ranges::none_of(tileable_dimensions, has_extent)) {
      return false;
    }

    const auto min_tile_size = [&](int64_t iterations, const Axes& dimensions) {
      int64_t longest = 1;
      for (const int i : dimensions) longest = std::max(longest, graph_[result].shape[i]);
      return iterations / longest;
    };
    if (min_tile_size(max_iterations, tileable_dimensions) >
        std::max(kTileCells, min_tile_size(group.max_iterations, group.tileable_dimensions))) {
      return false;
    }
    group.tileable_dimensions = std::move(tileable_dimensions);
    group.max_iterations = max_iterations;
    return true;
  }

  void PropagateToOperand(const Operand& operand, const Candidate& user) {
    Axes dimensions;
    for (const int axis : user.dimensions) {
      const auto found = std::ranges::find(operand.axes, axis);
      dimensions.push_back(found == operand.axes.end()
                               ? FusionGroup::kAbsent
                               : static_cast<int>(found - operand.axes.begin()));
    }
    Candidate& candidate = candidates_[operand.node];
    if (candidate.group == kNoGroup) {
      candidate = {user.group, std::move(dimensions)};
    } else if (candidate.group != user.group) {
      candidate = {kMultipleGroups};
    } else {
      for (size_t i = 0; i < dimensions.size(); ++i) {
        if (candidate.dimensions[i] != dimensions[i])
          candidate.dimensions[i] = FusionGroup::kAbsent;
      }
    }
  }

  const ExtentMap& extents_;
  const Graph& graph_;
  std::vector<Candidate> candidates_;
  std::vector<FusionGroup> groups_;
};

struct FusibleOpMatcher {
  using Result = std::optional<FusibleOp>;

  Result operator()(const ElementwiseOp& op) const { return op; }
  Result operator()(const ContractOp& op) const { return op; }
  Result operator()(const ReduceOp& op) const {
    if (op.aggregator == Aggregator::kMedian) return std::nullopt;
    return op;
  }
  Result operator()(const InputOp&) const { return std::nullopt; }
  Result operator()(const ConstantOp&) const { return std::nullopt; }
  Result operator()(const StridedViewOp&) const { return std::nullopt; }
  Result operator()(const GatherOp&) const { return std::nullopt; }
  Result operator()(const ConcatOp&) const { return std::nullopt; }
  Result operator()(const SortRankOp&) const { return std::nullopt; }
  Result operator()(const ForestOp&) const { return std::nullopt; }
};

}  // namespace

std::optional<FusibleOp> MatchFusibleOp(const Node& node) {
  return std::visit(FusibleOpMatcher(), node.op);
}

std::vector<FusionGroup> BuildFusionGroups(const PlanningContext& context,
                                           std::span<const NodeId> nodes,
                                           const std::vector<bool>& stored) {
  GroupBuilder builder(context);
  for (size_t i = nodes.size(); i-- > 0;) builder.VisitNode(nodes[i], stored[nodes[i]]);
  return std::move(builder).Finish();
}

}  // namespace oi
