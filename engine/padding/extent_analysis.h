// Finds the work that padding makes unnecessary: that beyond a run-time size, and that on tokens
// which a mask excludes.
#pragma once

#include <optional>

#include "engine/padding/bounded_program.h"
#include "engine/simd.h"

namespace oi {

// Returns a program with the same results and with extents on all its loop axes, or nullopt if
// `program` needs no change.
std::optional<BoundedProgram> AnalyzeExtents(const Program& program, SimdTarget simd);

}  // namespace oi
