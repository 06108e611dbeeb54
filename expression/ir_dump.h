#pragma once

#include <string>

#include "expression/program.h"

namespace oi {

// Formats the inputs, nodes, checks and outputs of `program`, one per line, for `--emit ir`. Text
// from the model is escaped.
std::string FormatIr(const Program& program);

}  // namespace oi
