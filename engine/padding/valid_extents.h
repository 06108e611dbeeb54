#pragma once

#include "engine/padding/bounded_program.h"

namespace oi {

// Follows the padding of the inputs forwards. A cell that is computed from padding may have any
// value, so no result depends on it. Returns the extents beyond which the cells of each node are
// such cells.
ExtentMap InferValidExtents(const BoundedProgram& bounded);

}  // namespace oi
