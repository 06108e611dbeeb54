#pragma once

#include "engine/padding/bounded_program.h"

namespace oi {

// Returns the extents of all loop axes. Starting from the extents of reductions and from the sizes
// of outputs, it finds the prefix of each dimension that its users read.
ExtentMap PropagateExtents(const BoundedProgram& bounded);

}  // namespace oi
