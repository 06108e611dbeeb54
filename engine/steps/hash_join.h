#pragma once

#include "engine/planner/planning_context.h"

namespace oi {

// Selects the reductions that compare run-time values with each of many constant keys, as scatters,
// n-gram counts and label lookups do. Their step looks the values up in a hash table of the keys.
void SelectHashJoinKernels(PlanningContext& context);

}  // namespace oi
