#pragma once

#include <optional>

#include "expression/program.h"

namespace oi {

// Returns the part of `program` that computes its size outputs from its size inputs, or nullopt if
// it has no size output. The result has the same port indexes; all other ports are empty.
std::optional<Program> ExtractSizeProgram(const Program& program);

}  // namespace oi
