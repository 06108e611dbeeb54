#pragma once

#include "absl/container/flat_hash_map.h"
#include "engine/planner/use_lists.h"

namespace oi {

// Evaluates and caches the constant nodes that the import left unfolded.
class ConstantEvaluator {
 public:
  // Throws if evaluating all constants in `uses.nodes()` would exceed Limits::work.
  ConstantEvaluator(const Graph& graph, const UseLists& uses);

  // The stage of `id` must be kConstant.
  Array Evaluate(NodeId id);

 private:
  const Graph& graph_;
  const UseLists& uses_;
  absl::flat_hash_map<NodeId, Array> cache_;
};

}  // namespace oi
