#pragma once

#include "engine/planner/planning_context.h"

namespace oi {

// Selects convolutions and pooling whose result is channels-last. Their step reads the image in
// place, so neither the windows nor the padding are stored.
void SelectConvolutionKernels(PlanningContext& context);

}  // namespace oi
