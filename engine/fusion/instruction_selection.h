// Instruction selection: maps the members of a fusion group to row kernels.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/fusion/groups.h"
#include "engine/fusion/instruction_emitter.h"

namespace oi {

// One member of a group, together with any members that a fused pattern computes in its kernel.
struct FusedOperation {
  const FusionGroup::Member* member = nullptr;
  std::vector<Operand> operands;         // Along the member's loop axes.
  CellType cell = CellType::kFloat;      // The compute type.
  std::optional<Aggregator> aggregator;  // Set for a reduction.
  ElementwiseKernel elementwise;         // Otherwise this applies; a null kernel denotes a copy.
};

// Returns the operations in member order.
std::vector<FusedOperation> SelectInstructions(const Graph& graph, const FusionGroup& group,
                                               SimdTarget simd);

// Returns a label such as "fused(avg - dot sqrt / *)". A C library call has a prefix: "libm:tan".
std::string FormatProfileLabel(const Graph& graph, const FusionGroup& group, SimdTarget simd);

}  // namespace oi
