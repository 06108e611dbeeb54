// GEMM kernels vectorise over the last dimension of the result, which the builder takes from the
// weights. A convolution with few output channels then leaves most SIMD lanes unused:
//
//   float[30,30,3] = contract<8,3,3> windows weights     3 of 16 lanes
//   float[3,30,30] = contract<8,3,3> windows weights    30 of 32
#pragma once

#include <optional>

#include "engine/simd.h"
#include "expression/program.h"

namespace oi {

// Returns `program` with such contractions vectorised over a spatial axis, or nullopt if it has
// none.
std::optional<Program> AssignContractionLayouts(const Program& program, SimdTarget simd);

}  // namespace oi
