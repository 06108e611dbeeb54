#pragma once

#include <vector>

#include "expression/program.h"

namespace oi {

// Returns, for each input, the range of its element type, narrowed by the run-time checks. A check
// is propagated backwards through copies, masking, and arithmetic with a constant. It is ignored
// beyond any other operation, so a value in the range may still fail a check.
std::vector<ValueRange> InferCheckedInputRanges(const Program& program);

}  // namespace oi
