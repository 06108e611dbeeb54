// Skips the padding tokens of a sequence where this changes no result.
//
// A key whose mask value is far below every possible logit has a softmax weight of exactly 0, and
// contributes exactly 0 if its value is finite. magnitude_analysis.h proves both conditions from
// the weights, under assumptions that are checked for each document. Only the window from the first
// unmasked token to the last is then needed, as keys and in all preceding layers (token_axes.h). A
// document that violates an assumption, or consists only of padding, is computed in full.
#pragma once

#include <optional>

#include "engine/padding/bounded_program.h"
#include "engine/simd.h"

namespace oi {

// Returns nullopt if the saved work would not compensate for a block size of 1.
std::optional<BoundedProgram> SkipMaskedTokens(const BoundedProgram& bounded, SimdTarget simd);

}  // namespace oi
