// Rewrites an attention mask that combines band matrices with functions of the key, so that it is
// never stored. The diagonals form a few segments, within each of which the mask depends only on
// the key. The attention kernel reads the result as a BandedMask.
//
//   Before: if(key <= query && is_token[key], 0, -inf)
//   After:  table[segment(key - query), key]
//
// A relative position bias and a key mask become a sum, whose terms the kernel reads separately.
//
//   Before: if(is_token[key], bias[head, key - query], lowest)
//   After:  bias[head, key - query] + if(is_token[key], 0, lowest)
#pragma once

#include <optional>

#include "engine/padding/bounded_program.h"

namespace oi {

// Returns nullopt if there is no such mask.
std::optional<BoundedProgram> SplitBandedMasks(const BoundedProgram& bounded);

}  // namespace oi
