// A GEMM on integers, with the quantisation of its rows and the scaling of its results.
#pragma once

#include <optional>

#include "engine/kernels/quantized_gemm.h"
#include "engine/planner/step_builder.h"
#include "engine/steps/matmul/epilogue.h"
#include "engine/steps/matmul/gemm_step.h"

namespace oi {

struct QuantizedMatMulPattern {
  QuantizedGemmKernels kernels;
  NodeId contraction = kNoNode;
  Operand weights;

  // If true, `weights` is a QuantizedMatrix with one scale or one per column, which take the role
  // of `column_scales`.
  bool has_scaled_weights = false;

  // The A operand is min(max(low, round(x / divisor) + shift), high) - zero_point. `x` has the row
  // axes of the result, then the reduced axis. The other nodes are float scalars, or kNoNode.
  NodeId x = kNoNode;
  NodeId divisor = kNoNode;
  NodeId shift = kNoNode;
  NodeId zero_point = kNoNode;
  double low = 0;
  double high = 0;

  // The accumulators are multiplied by `scale`, a float scalar, and by `column_scales`, a constant
  // with one cell or one per column.
  NodeId scale = kNoNode;
  NodeId column_scales = kNoNode;

  Epilogue epilogue;
};

// Adds the step that computes `pattern` exactly.
void AddQuantizedGemmStep(const QuantizedMatMulPattern& pattern, StepBuilder& builder);

// Adds a step that rounds the float operands to int16, as Precision::kInt16 permits. Returns false,
// and adds nothing, if that is not possible or would not be faster.
bool TryAddRoundedGemmStep(const MatMulPattern& pattern, StepBuilder& builder);

}  // namespace oi
