#pragma once

#include <memory>

#include "engine/kernels/forest/analysis.h"
#include "engine/kernels/forest/kernel.h"

namespace oi {

// Traverses each tree from its root, one row at a time. Supports any forest. Its cost is
// proportional to the depth of the trees rather than to their size.
std::unique_ptr<ForestKernel> MakeTraversalKernel(const ForestAnalysis& analysis,
                                                  const ForestLayout& layout);

// Returns that kernel's cycle estimate for one row, without building the kernel.
double EstimateTraversalCycles(const ForestAnalysis& analysis);

}  // namespace oi
