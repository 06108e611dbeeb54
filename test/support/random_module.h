#pragma once

#include <cstdint>

#include "expression/expression_module.h"

namespace oi {

// Returns a module of a few functions that sample the entire language. Each function is an output
// with some probability. As with GenerateRandomProgram, the arithmetic is exact on
// GenerateRandomInputs.
ExpressionModule GenerateRandomModule(uint64_t seed);

}  // namespace oi
