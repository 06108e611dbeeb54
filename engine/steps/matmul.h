// The matchers of the kernels that are based on matrix multiplication.
#pragma once

#include "engine/planner/planning_context.h"

namespace oi {

// softmax(query . key) . value, with scales and masks.
void SelectAttentionKernels(PlanningContext& context);

// The maximum of query . key over the keys, with scales and masks.
void SelectMaxSimKernels(PlanningContext& context);

// Matmuls of 8-bit values and weights, with the preceding quantisation and the following scales.
void SelectQuantizedGemmKernels(PlanningContext& context);

// Matmuls in which each row selects one of several weight matrices.
void SelectExpertKernels(PlanningContext& context);

// Contractions that reuse the cells of an operand, with their epilogues.
void SelectGemmKernels(PlanningContext& context);

}  // namespace oi
