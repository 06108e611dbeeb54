#include "engine/steps/fallback_steps.h"

namespace oi {

KernelMatch MakeSingleNodeMatch(const Graph& graph, NodeId id,
                                void (*build)(StepBuilder&, NodeId)) {
  KernelMatch match{.results = {id}, .build = [=](StepBuilder& builder) { build(builder, id); }};
  for (const Operand& operand : graph[id].operands) match.inputs.push_back(operand.node);
  return match;
}

View MapViewToLoopAxes(View view, const Operand& operand, const Node& user) {
  view.strides = ComputeLoopStrides(operand, view.strides, user.rank() + user.reduced.size());
  return view;
}

}  // namespace oi
