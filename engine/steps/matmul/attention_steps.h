// The two steps that compute an AttentionPattern.
#pragma once

#include <memory>
#include <optional>

#include "engine/steps/matmul/logit_layout.h"

namespace oi {

// Vectorises along the keys. It suits few queries per document.
std::unique_ptr<Step> MakeRowAttentionStep(LogitLayout layout, bool zero_nan, StepBuilder& builder);

// Returns the axis of the queries that share keys and values, if there are enough for the tiled
// step.
std::optional<int> FindTiledQueryAxis(const AttentionPattern& pattern, const Node& root);

// Returns the node that the tiled step reads for `mask`, which is kNoNode for a band matrix.
NodeId GetTiledMaskInput(const Graph& graph, const Operand& mask, int query_axis, int key_axis);

// Vectorises along `query_axis`, and skips masked keys. `layout` must not contain the masks.
std::unique_ptr<Step> MakeTiledAttentionStep(LogitLayout layout, const AttentionPattern& pattern,
                                             int query_axis, StepBuilder& builder);

}  // namespace oi
