// Finds the input cells that no result depends on, such as the features that no tree tests. Vespa
// computes every rank feature that an expression names, so those must not be named.
#pragma once

#include <vector>

#include "expression/program.h"

namespace oi::codegen {

// Returns a flag for each scalar feature of each input: one for each column, or one for an input
// with a single cell. The flags of any other input are empty.
std::vector<std::vector<bool>> FindUnusedFeatures(const Program& program);

}  // namespace oi::codegen
