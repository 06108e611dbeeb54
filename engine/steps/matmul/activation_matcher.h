// Recognises the activation functions that a GEMM epilogue computes.
#pragma once

#include <optional>
#include <vector>

#include "engine/kernels/gemm_epilogue.h"
#include "engine/planner/planning_context.h"

namespace oi {

struct ActivationMatch {
  Activation activation;
  std::vector<NodeId> nodes;  // In topological order. Only the last has users outside of the match.
};

// Matches an activation that has a kernel and is the only user of the float node `input`.
std::optional<ActivationMatch> MatchActivation(const PlanningContext& context, NodeId input);

}  // namespace oi
