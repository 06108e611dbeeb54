// Compiles fusion groups and strided copies to fused steps.
#pragma once

#include <span>

#include "engine/fusion/groups.h"
#include "engine/planner/step_builder.h"

namespace oi {

KernelMatch MakeFusedMatch(const Graph& graph, FusionGroup group);

// A strided copy. It converts the cells if the cell types of the views differ.
struct StridedCopy {
  Shape shape;
  View destination;
  View source;
  Extents extents;
};

// Adds one step of `stage` that performs all `copies`.
void AddCopyStep(StepBuilder& builder, Stage stage, std::span<const StridedCopy> copies,
                 const char* name);

}  // namespace oi
