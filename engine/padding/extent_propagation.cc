#include "engine/padding/extent_propagation.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/padding/size_masks.h"
#include "engine/padding/valid_extents.h"
#include "engine/padding/view_indexing.h"

namespace oi {
namespace {

// The prefix of a dimension that its users read. Without a length node it is the constant `offset`,
// and nullopt is the full dimension.
using Demand = std::optional<NodeExtent>;

Demand MakeConstantDemand(int64_t size) { return NodeExtent{.offset = size}; }

bool HaveSameTerm(const NodeExtent& a, const NodeExtent& b) {
  return a.length == b.length && a.scale == b.scale;
}

class ExtentPropagator {
 public:
  explicit ExtentPropagator(const BoundedProgram& bounded)
      : bounded_(bounded),
        graph_(bounded.graph()),
        valid_(InferValidExtents(bounded)),
        demands_(graph_.size()) {}

  ExtentMap Propagate() {
    AddRootDemands();
    std::vector<NodeId> lengths(lengths_.begin(), lengths_.end());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const Demand& extent : bounded_.extents.GetAll(id)) {
        if (extent) lengths.push_back(extent->length);
      }
    }
    length_operands_ = graph_.FindReachable(lengths);

    ExtentMap result;
    for (NodeId id = graph_.size(); id-- > 0;) {
      if (!demands_[id]) continue;
      const Node& node = graph_[id];
      AxisExtents extents(node.GetLoopShape().size());
      for (int axis = 0; axis < std::ssize(extents); ++axis) {
        extents[axis] =
            axis < node.rank() ? ChooseExtent(id, axis) : bounded_.extents.Find(id, axis);
      }
      for (const Demand& extent : bounded_.extents.GetAll(id)) {
        if (extent) AddDemand(extent->length, {});
      }
      PropagateToOperands(id, extents);
      result.Insert(id, std::move(extents));
    }
    return result;
  }

 private:
  void AddRootDemands() {
    const Program& program = bounded_.program;
    for (const Program::Output& output : program.outputs) {
      if (output.node == kNoNode) continue;
      AxisExtents demands;
      for (size_t axis = 0; axis < output.port.size_ports.size(); ++axis) {
        if (output.port.shape[axis] == 1) continue;
        demands.emplace_back();
        const int size_port = output.port.size_ports[axis];
        if (size_port == Port::kStaticSize) continue;
        demands.back() = MakeExtent(graph_, program.outputs[size_port].node);
        lengths_.insert(demands.back()->length);
      }
      AddDemand(output.node, std::move(demands));
    }
    const bool has_sizes = std::ranges::any_of(
        program.inputs, [](const Program::Input& input) { return input.port.is_size; });
    for (const Program::Check& check : program.checks) {
      if (check.node == kNoNode) continue;
      AxisExtents demands(graph_[check.node].rank());
      Operand value{check.node, MakeAxisRange(0, graph_[check.node].rank())};
      while (const auto mask = has_sizes ? MatchSizeMask(graph_, value) : std::nullopt) {
        if (check.bounds.FindFirstViolation({&mask->fill, 1})) break;
        demands[mask->axis] = mask->extent;
        lengths_.insert(mask->extent.length);
        value = mask->value;
      }
      AddDemand(check.node, std::move(demands));
    }
  }

  // Missing entries of `demands` are full.
  void AddDemand(NodeId id, AxisExtents demands) {
    demands.resize(graph_[id].rank());
    for (size_t i = 0; demands_[id] && i < demands.size(); ++i) {
      demands[i] = JoinDemands(demands[i], (*demands_[id])[i]);
    }
    demands_[id] = std::move(demands);
  }

  // Returns a demand that is at least `a` and `b`.
  Demand JoinDemands(Demand a, Demand b) const {
    if (!a || !b) return std::nullopt;
    if (HaveSameTerm(*a, *b)) return a->offset > b->offset ? a : b;
    if (a->length == kNoNode) std::swap(a, b);
    if (b->length != kNoNode) return std::nullopt;
    if (b->offset == 1) return a;
    const double min_length = GetMinLength(graph_, *a);
    if (!(min_length >= 0)) return std::nullopt;
    a->offset += static_cast<int64_t>(std::max(static_cast<double>(b->offset) - min_length, 0.0));
    return a;
  }

  // Whether the step of node `id` can run after that of `extent.length`. Among the nodes from which
  // lengths are computed, the order of ids excludes cycles.
  bool CanUseExtent(NodeId id, const Demand& extent) const {
    if (!extent || extent->length == kNoNode) return false;
    const Node& length = graph_[extent->length];
    return length.stage != Stage::kConstant && length.stage <= graph_[id].stage &&
           (extent->length < id || length.As<InputOp>() != nullptr ||
            !std::ranges::binary_search(length_operands_, id));
  }

  Demand ChooseExtent(NodeId id, int dimension) const {
    const Node& node = graph_[id];
    const auto* sort = node.As<SortRankOp>();
    if ((sort != nullptr && sort->axis == dimension) || node.As<ForestOp>() != nullptr) {
      return std::nullopt;
    }
    const Demand demand = (*demands_[id])[dimension];
    const Demand valid = valid_.Find(id, dimension);
    if (node.As<InputOp>() != nullptr || !CanUseExtent(id, demand)) return valid;
    return valid && HaveSameTerm(*demand, *valid) && valid->offset < demand->offset ? valid
                                                                                    : demand;
  }

  void PropagateToOperands(NodeId id, AxisExtents extents) {
    const Node& node = graph_[id];
    if (node.As<StridedViewOp>() != nullptr) {
      AxisExtents demands(node.operands[0].axes.size());
      for (int dimension = 0; dimension < std::ssize(demands); ++dimension) {
        demands[dimension] = MapDemandThroughView(node, dimension, extents);
      }
      return AddDemand(node.operands[0].node, std::move(demands));
    }
    const auto* concat = node.As<ConcatOp>();
    for (size_t i = 0; i < node.operands.size(); ++i) {
      AxisExtents demands;
      for (const int axis : node.operands[i].axes) {
        demands.push_back(axis == Operand::kIndexed ? bounded_.extents.Find(id, node.rank())
                                                    : extents[axis]);
      }
      AddDemand(node.operands[i].node, std::move(demands));
      if (concat != nullptr && extents[concat->axis]) {
        extents[concat->axis]->offset -= concat->sizes[i];
      }
    }
  }

  Demand MapDemandThroughView(const Node& view, int dimension, const AxisExtents& extents) const {
    const std::optional<ViewIndexing> indexing = AnalyzeViewIndexing(graph_, view, dimension);
    if (!indexing) return std::nullopt;
    const int64_t slice_cells = indexing->slice_cells;
    if (indexing->axis == ViewIndexing::kNoAxis) {
      return MakeConstantDemand(indexing->high / slice_cells + 1);
    }
    const Demand& extent = extents[indexing->axis];
    if (!extent || indexing->stride * extent->scale % slice_cells != 0) return std::nullopt;
    // The last index that is read is (high + stride * (extent - 1)) / slice_cells, rounded down.
    const int64_t last = indexing->high + indexing->stride * (extent->offset - 1);
    return NodeExtent{extent->length, indexing->stride * extent->scale / slice_cells,
                      last / slice_cells + (last % slice_cells < 0 ? 0 : 1)};
  }

  const BoundedProgram& bounded_;
  const Graph& graph_;
  ExtentMap valid_;
  std::vector<std::optional<AxisExtents>> demands_;  // Unset for a node without users.
  absl::flat_hash_set<NodeId> lengths_;              // The lengths of the roots.
  std::vector<NodeId> length_operands_;  // All lengths and their transitive operands, sorted.
};

}  // namespace

ExtentMap PropagateExtents(const BoundedProgram& bounded) {
  return ExtentPropagator(bounded).Propagate();
}

}  // namespace oi
