#include "engine/padding/masked_layers.h"

#include <algorithm>
#include <utility>

#include "engine/padding/valid_extents.h"
#include "engine/planner/use_lists.h"

namespace oi {
namespace {

constexpr int64_t kMaxCheapCellsPerToken = 8;

std::vector<bool> FindCheapNodes(const Graph& graph, int64_t token_count) {
  std::vector<bool> is_cheap(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    is_cheap[id] = node.stage == Stage::kConstant ||
                   (node.size() <= kMaxCheapCellsPerToken * token_count &&
                    std::ranges::all_of(
                        node.operands, [&](const Operand& x) -> bool { return is_cheap[x.node]; }));
  }
  return is_cheap;
}

// Whether `id` is a square matrix that takes no more work than its size.
bool IsPairwiseMask(const Graph& graph, NodeId id) {
  const Node& mask = graph[id];
  return mask.rank() == 2 && mask.shape[0] == mask.shape[1] &&
         std::ranges::all_of(graph.FindReachable({&id, 1}), [&](NodeId operand) {
           return graph[operand].stage == Stage::kConstant ||
                  CountCells(graph[operand].GetLoopShape()) <= mask.size();
         });
}

// Sets the fields of `layer` that describe its padding mask, and returns the node with its values.
NodeId FindPaddingMask(const Graph& graph, AttentionLayer& layer) {
  const std::vector<LogitPattern::Mask>& masks = layer.pattern.logits.masks;
  for (size_t i = 0; i < masks.size(); ++i) {
    const Operand& mask = masks[i].operand;
    if (masks[i].kind == MaskKind::kMultiply || graph[mask.node].stage == Stage::kConstant)
      continue;
    layer.band = MatchBandedMask(graph, mask, layer.key_axis);
    layer.is_pairwise = !layer.band && IsPairwiseMask(graph, mask.node);
    if (!layer.band && !layer.is_pairwise && mask.axes != Axes{layer.key_axis}) continue;
    layer.padding_mask = i;
    return layer.band ? layer.band->table : mask.node;
  }
  return kNoNode;
}

// Whether the softmax of a layer has no other users, which would need the weights of all keys.
bool HasPrivateSoftmax(const UseLists& uses, NodeId id, const AttentionPattern& pattern) {
  const auto is_inside = [&](NodeId user) {
    return user == id || std::ranges::contains(pattern.softmax_nodes, user);
  };
  return std::ranges::all_of(pattern.softmax_nodes, [&](NodeId node) {
    return !uses.IsRoot(node) && std::ranges::all_of(uses.users(node), is_inside);
  });
}

std::optional<WeightedTokens> MatchWeightedTokens(const BoundedProgram& bounded,
                                                  const MaskedLayers& layers, NodeId id) {
  const Graph& graph = bounded.graph();
  const Node& node = graph[id];
  const bool is_pooling = node.As<ContractOp>() != nullptr && node.reduced.size() == 1;
  if ((!is_pooling && !node.Is(ScalarOp::kMul)) || node.stage != Stage::kDocument) {
    return std::nullopt;
  }
  const size_t weights_index = layers.is_cheap[node.operands[0].node] ? 0 : 1;
  const Operand& weights = node.operands[weights_index];
  const Operand& tokens = node.operands[1 - weights_index];
  if (!layers.is_cheap[weights.node] || layers.is_cheap[tokens.node] ||
      graph[weights.node].shape != Shape{layers.token_count} ||
      graph[weights.node].stage == Stage::kConstant) {
    return std::nullopt;
  }
  const int axis = weights.axes[0];
  if (is_pooling ? bounded.extents.Find(id, axis) != layers.size
                 : !layers.IsTokenDimension(graph, id, axis)) {
    return std::nullopt;
  }
  return WeightedTokens{tokens, weights.node, axis};
}

}  // namespace

MaskedLayers FindMaskedLayers(const BoundedProgram& bounded) {
  const Graph& graph = bounded.graph();
  const UseLists uses(bounded.program);
  MaskedLayers layers;
  for (const NodeId id : uses.nodes()) {
    std::optional<AttentionPattern> pattern = MatchAttention(graph, bounded.extents, id);
    if (!pattern) continue;
    const Node& node = graph[id];
    AttentionLayer layer{*std::move(pattern), node.rank()};
    const NodeId mask = node.stage == Stage::kDocument ? FindPaddingMask(graph, layer) : kNoNode;
    const std::optional<NodeExtent> size = bounded.extents.Find(id, layer.key_axis);
    if (mask != kNoNode && layers.token_count == 0) {
      layers.token_count = node.reduced[0];
      layers.size = size;
      layers.is_cheap = FindCheapNodes(graph, layers.token_count);
    }
    if (mask == kNoNode || !(layer.is_pairwise || layers.is_cheap[mask]) ||
        layers.token_count != node.reduced[0] || layers.size != size ||
        !HasPrivateSoftmax(uses, id, layer.pattern)) {
      layer.padding_mask.reset();
    }
    layers.attention.emplace(id, std::move(layer));
  }
  if (layers.token_count == 0) return layers;

  layers.valid_extents = InferValidExtents(bounded);
  for (const NodeId id : uses.nodes()) {
    if (const auto weighted = MatchWeightedTokens(bounded, layers, id)) {
      layers.weighted.emplace(id, *weighted);
    }
  }
  // Attention applies a multiplicative mask itself.
  for (const auto& [id, layer] : layers.attention) {
    for (const NodeId node : layer.pattern.logits.intermediates) layers.weighted.erase(node);
  }
  return layers;
}

}  // namespace oi
