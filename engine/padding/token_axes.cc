#include "engine/padding/token_axes.h"

#include <algorithm>

#include "engine/padding/view_indexing.h"

namespace oi {

TokenAxes::TokenAxes(const BoundedProgram& bounded, const MaskedLayers& layers,
                     std::span<const NodeId> full_nodes)
    : bounded_(bounded),
      graph_(bounded.graph()),
      layers_(layers),
      is_computed_first_(layers.is_cheap),
      demands_(graph_.size()),
      loop_axes_(graph_.size()) {
  for (const NodeId id : full_nodes) is_computed_first_[id] = true;
  for (const auto& [id, layer] : layers.attention) {
    if (!layer.padding_mask || !layer.is_pairwise) continue;
    is_computed_first_[layer.pattern.logits.masks[*layer.padding_mask].operand.node] = true;
  }
  if (layers.size) is_computed_first_[layers.size->length] = true;
  for (const NodeId root : bounded.program.GetRoots()) {
    if (root != kNoNode) demands_[root] = 0;
  }
  for (NodeId id = graph_.size(); id-- > 0;) {
    for (const std::optional<NodeExtent>& extent : bounded.extents.GetAll(id)) {
      if (!extent) continue;
      if (demands_[id]) demands_[extent->length] = 0;
      if (is_computed_first_[id]) is_computed_first_[extent->length] = true;
    }
    if (is_computed_first_[id]) {
      for (const Operand& operand : graph_[id].operands) is_computed_first_[operand.node] = true;
    } else if (demands_[id]) {
      VisitNode(id);
    }
  }
  std::erase_if(token_reads_, [&](const auto& entry) {
    const NodeId source = graph_[entry.first].operands[0].node;
    return (loop_axes_[source] & MakeAxisSet(entry.second.dimension)) == 0;
  });
}

void TokenAxes::VisitNode(NodeId id) {
  const Node& node = graph_[id];
  loop_axes_[id] |= *demands_[id] & FindRestrictableDimensions(id);
  if (const auto layer = layers_.attention.find(id); layer != layers_.attention.end()) {
    RestrictKeys(id, layer->second);
  }
  RestrictWeightedTokens(id);
  const std::optional<TokenRead> read = MatchTokenRead(id);
  if (read) token_reads_[id] = *read;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const AxisSet demand =
        MapToOperand(id, i) | (read && i == 0 ? MakeAxisSet(read->dimension) : 0);
    std::optional<AxisSet>& operand_demand = demands_[node.operands[i].node];
    operand_demand = operand_demand.value_or(demand) & demand;
  }
}

AxisSet TokenAxes::MapToOperand(NodeId id, size_t operand_index) const {
  const Node& node = graph_[id];
  const Axes& axes = node.operands[operand_index].axes;
  AxisSet dimensions = 0;
  for (int dimension = 0; loop_axes_[id] != 0 && dimension < std::ssize(axes); ++dimension) {
    int axis = axes[dimension];
    if (node.As<StridedViewOp>() != nullptr) {
      const std::optional<ViewIndexing> indexing = AnalyzeViewIndexing(graph_, node, dimension);
      if (indexing && indexing->IsIdentity()) axis = indexing->axis;
    }
    if (axis != Operand::kIndexed && (loop_axes_[id] & MakeAxisSet(axis)) != 0) {
      dimensions |= MakeAxisSet(dimension);
    }
  }
  return dimensions;
}

// Along these dimensions, the cells of a token depend only on the operands' cells of that token.
AxisSet TokenAxes::FindRestrictableDimensions(NodeId id) const {
  const Node& node = graph_[id];
  if (node.stage != Stage::kDocument || node.As<InputOp>() != nullptr ||
      node.As<ForestOp>() != nullptr) {
    return 0;
  }
  if (const auto* concat = node.As<ConcatOp>()) return ~MakeAxisSet(concat->axis);
  if (const auto* sort = node.As<SortRankOp>()) return ~MakeAxisSet(sort->axis);
  if (node.As<StridedViewOp>() == nullptr) return ~AxisSet{0};
  AxisSet dimensions = 0;
  const Shape& source = graph_[node.operands[0].node].shape;
  for (int dimension = 0; dimension < std::ssize(source); ++dimension) {
    const std::optional<ViewIndexing> indexing = AnalyzeViewIndexing(graph_, node, dimension);
    if (indexing && indexing->IsIdentity() && source[dimension] == layers_.token_count) {
      dimensions |= MakeAxisSet(indexing->axis);
    }
  }
  return dimensions;
}

// If a mask depends on the query, a query outside the window may attend to any key.
void TokenAxes::RestrictKeys(NodeId id, const AttentionLayer& layer) {
  if (!layer.padding_mask) return;
  for (const LogitPattern::Mask& mask : layer.pattern.logits.masks) {
    for (const int axis : mask.operand.axes) {
      const bool is_query =
          axis != layer.key_axis && (graph_[id].shape[axis] == layers_.token_count ||
                                     (layer.band && layer.band->query_axis == axis));
      if (is_query && (loop_axes_[id] & MakeAxisSet(axis)) == 0) return;
    }
  }
  loop_axes_[id] |= MakeAxisSet(layer.key_axis);
  for (const NodeId node : layer.pattern.softmax_nodes) {
    if (!graph_[node].reduced.empty()) loop_axes_[node] |= MakeAxisSet(graph_[node].rank());
  }
}

// Outside the window a product is 0, so it need not be computed whatever its users read. A maximum
// over its tokens needs only the window, and one 0.
void TokenAxes::RestrictWeightedTokens(NodeId id) {
  const Node& node = graph_[id];
  const auto* reduce = node.As<ReduceOp>();
  const bool is_maximum = reduce != nullptr && node.reduced.size() == 1 &&
                          RemoveNanPropagation(reduce->aggregator) == Aggregator::kMax &&
                          graph_[node.operands[0].node].Is(ScalarOp::kMul);
  const auto found = layers_.weighted.find(is_maximum ? node.operands[0].node : id);
  if (found == layers_.weighted.end() || is_computed_first_[found->first]) return;
  int axis = found->second.token_axis;
  if (is_maximum) {
    axis = node.operands[0].axes[axis];
    if (axis != node.rank() || bounded_.extents.Find(id, axis) != layers_.size) return;
  }
  if ((loop_axes_[id] & MakeAxisSet(axis)) != 0) return;
  loop_axes_[id] |= MakeAxisSet(axis);
  weighted_nodes_.insert(found->first);
}

std::optional<TokenRead> TokenAxes::MatchTokenRead(NodeId id) const {
  const Node& node = graph_[id];
  const bool is_row_gather = node.As<GatherOp>() != nullptr && node.operands.size() == 2 &&
                             node.operands[1].axes.empty() &&
                             layers_.is_cheap[node.operands[1].node] &&
                             graph_[node.operands[1].node].range.integral;
  if (!is_row_gather && node.As<StridedViewOp>() == nullptr) return std::nullopt;
  const Operand& source = node.operands[0];
  for (int dimension = 0; dimension < std::ssize(source.axes); ++dimension) {
    if (source.axes[dimension] != Operand::kIndexed ||
        !layers_.IsTokenDimension(graph_, source.node, dimension)) {
      continue;
    }
    if (is_row_gather) return TokenRead{dimension, node.operands[1].node};
    const std::optional<ViewIndexing> indexing = AnalyzeViewIndexing(graph_, node, dimension);
    if (!indexing || indexing->axis != ViewIndexing::kNoAxis) continue;
    const int64_t index = indexing->low / indexing->slice_cells;
    if (index == indexing->high / indexing->slice_cells)
      return TokenRead{dimension, kNoNode, index};
  }
  return std::nullopt;
}

}  // namespace oi
