// Matches attention and MaxSim. A pattern uses the loop axes of its root node, whose single reduced
// axis is the key axis, followed by one axis for the reduction in query . key. Every Operand below
// is indexed by those axes, regardless of its depth in the pattern.
#pragma once

#include <optional>
#include <vector>

#include "engine/kernels/attention_logits.h"
#include "engine/planner/extent_map.h"
#include "expression/graph.h"

namespace oi {

// query . key, scaled and then masked.
struct LogitPattern {
  struct Mask {
    MaskKind kind = MaskKind::kAdd;
    float fill = 0;
    Operand operand;
  };
  static constexpr size_t kMaxMaskCount = 2;

  Operand query;
  Operand key;
  int64_t head_size = 0;
  double scale = 1;
  double divisor = 1;  // Applied after `scale`. Always 1 in attention.
  std::vector<Mask> masks;
  std::vector<NodeId> intermediates;  // All nodes of the pattern except the root.
};

// softmax(logits) . value
struct AttentionPattern {
  LogitPattern logits;
  Operand value;                      // The only operand that has the last dimension of the result.
  bool zero_nan = false;              // Whether NaN weights are replaced by 0.
  std::vector<NodeId> softmax_nodes;  // The intermediates from the maximum logit to the weights.
};

std::optional<AttentionPattern> MatchAttention(const Graph& graph, const ExtentMap& extents,
                                               NodeId id);

// Matches the maximum logit over the keys. The last dimension of the result must belong to the
// query only, and not to the key or a mask.
std::optional<LogitPattern> MatchMaxSim(const Graph& graph, const ExtentMap& extents, NodeId id);

}  // namespace oi
