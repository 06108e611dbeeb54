// The fallback steps for non-arithmetic nodes. Each Make...Match function covers one node.
#pragma once

#include <memory>

#include "engine/planner/kernel_selection.h"
#include "engine/step.h"

namespace oi {

// Returns a match whose result is `id` and whose inputs are all operands of `id`.
KernelMatch MakeSingleNodeMatch(const Graph& graph, NodeId id, void (*build)(StepBuilder&, NodeId));

KernelMatch MakeGatherMatch(const Graph& graph, NodeId id);
KernelMatch MakeConcatMatch(const Graph& graph, NodeId id);
KernelMatch MakeSortRankMatch(const Graph& graph, NodeId id);
KernelMatch MakeMedianMatch(const Graph& graph, NodeId id);

// Returns `view`, a view of `operand.node`, with one stride per loop axis of `user`.
View MapViewToLoopAxes(View view, const Operand& operand, const Node& user);

// Constructs a TypedStep<float> or a TypedStep<double>, according to `cell`.
template <template <typename> class TypedStep, typename... Arguments>
std::unique_ptr<Step> MakeTypedStep(CellType cell, const Arguments&... arguments) {
  if (cell == CellType::kDouble) return std::make_unique<TypedStep<double>>(arguments...);
  return std::make_unique<TypedStep<float>>(arguments...);
}

}  // namespace oi
