// The operations in which a model can give tokens zero weight, or select one token.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "engine/padding/bounded_program.h"
#include "engine/steps/matmul/attention_patterns.h"
#include "engine/steps/matmul/band_matrix.h"

namespace oi {

struct AttentionLayer {
  AttentionPattern pattern;
  int key_axis = 0;
  // The index of the mask that may mark padding. It varies only along the key axis, unless it is
  // `band`, or is stored for all pairs of a query and a key.
  std::optional<size_t> padding_mask;
  std::optional<BandedMask> band;
  bool is_pairwise = false;
};

// A weighted sum over tokens, or an elementwise product with one weight per token.
struct WeightedTokens {
  Operand tokens;
  NodeId weights = kNoNode;
  int token_axis = 0;  // A loop axis of the node.
};

// The maps are keyed by the result node of each operation.
struct MaskedLayers {
  int64_t token_count = 0;
  std::optional<NodeExtent> size;  // The run-time size of the token axis, if it has one.
  ExtentMap valid_extents;

  // Whether a node is as cheap as a mask: it and its transitive operands have few cells per token.
  std::vector<bool> is_cheap;

  std::map<NodeId, AttentionLayer> attention;
  std::map<NodeId, WeightedTokens> weighted;

  // Whether `dimension` of node `id` has the static and run-time sizes of the token axis.
  bool IsTokenDimension(const Graph& graph, NodeId id, int dimension) const {
    return graph[id].shape[dimension] == token_count && valid_extents.Find(id, dimension) == size;
  }
};

// The first attention layer with a padding mask determines the token axis. If there is none,
// `token_count` is 0.
MaskedLayers FindMaskedLayers(const BoundedProgram& bounded);

}  // namespace oi
