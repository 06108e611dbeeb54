#pragma once

#include "engine/planner/planning_context.h"

namespace oi {

// Selects the nodes of expression/top_k.h. Their step takes time linear in the number of keys.
void SelectTopKKernels(PlanningContext& context);

}  // namespace oi
