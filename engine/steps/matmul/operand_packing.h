// Packs the B operand of a GEMM: during planning if it is constant, once per query if all documents
// share it, and otherwise in a step immediately before the GEMM.
#pragma once

#include <memory>

#include "engine/planner/step_builder.h"
#include "engine/steps/matmul/gemm_loops.h"

namespace oi {

// The loops of a GEMM, grouped by their role for the B operand.
struct GemmShape {
  GemmLoop documents = MakeDocumentLoop();
  GemmLoops outer;  // The dimensions of the result, except the columns.
  GemmLoop columns;
  GemmLoops reduction;  // The last is the kernel's k loop; the others enumerate its segments.

  int64_t GetReductionSize() const;
};

// The run-time location of the B operand.
struct PackedOperand {
  View view;
  std::shared_ptr<const void> weights;  // If set, `view` is unused.

  template <typename T>
  const T* GetData(const Frame& frame) const {
    return weights != nullptr ? static_cast<const T*>(weights.get()) : frame.GetData<const T>(view);
  }
};

// These read cells of type T using the kB strides in `shape`, and replace those strides by the
// strides of the packed panels. The kB strides of `shape.reduction` then count reduction indexes.
template <typename T>
PackedOperand PackWeights(const Array& weights, GemmShape& shape, StepBuilder& builder);
template <typename T>
PackedOperand PackRuntimeOperand(const View& value, GemmShape& shape, StepBuilder& builder);

// Returns a row-major copy, aligned to a cache line.
std::shared_ptr<const void> CopyWeights(const Array& weights, CellType cell, StepBuilder& builder);

}  // namespace oi
