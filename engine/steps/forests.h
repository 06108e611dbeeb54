#pragma once

#include "engine/planner/planning_context.h"

namespace oi {

// Selects the forest kernel for every non-constant forest node.
void SelectForestKernels(PlanningContext& context);

}  // namespace oi
