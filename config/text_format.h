#pragma once

#include <string>

#include "expression/expression_module.h"

namespace oi {

// Returns a human-readable listing of the inputs, constants, functions, outputs and checks.
std::string FormatListing(const ExpressionModule& module);

}  // namespace oi
