#pragma once

#include "engine/planner/step_builder.h"
#include "expression/program.h"

namespace oi {

// Adds the step that runs the transform of the derived input `input`.
void AddDerivedInputStep(StepBuilder& builder, const Program& program, int input);

}  // namespace oi
