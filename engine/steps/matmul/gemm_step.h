// Lowers a contraction to calls of the GEMM kernels.
#pragma once

#include "engine/planner/step_builder.h"
#include "engine/steps/matmul/epilogue.h"

namespace oi {

struct MatMulPattern {
  NodeId contraction = kNoNode;
  Operand a;
  Operand b;
  // The number of trailing result dimensions that only `b` has. If it is 0, `b` is a constant and
  // each result cell is a dot product.
  int column_rank = 0;
  Epilogue epilogue;
};

// Whether `contraction` multiplies the rows of `a` by the constant matrix `b`, and `a` has the row
// axes of the result followed by the reduced axis.
bool IsDenseLayer(const Graph& graph, const Node& contraction, const Operand& a, const Operand& b);

// Returns the constant `b` of a dense layer, with its reduced axis first.
Array GetDenseLayerWeights(const Operand& b, StepBuilder& builder);

void AddGemmSteps(const MatMulPattern& pattern, StepBuilder& builder);

}  // namespace oi
