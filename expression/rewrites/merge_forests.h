#pragma once

#include <span>

#include "expression/forest.h"

namespace oi::rewrites {

// Returns a forest whose target i is the single target of `forests[i]`. Consecutive forests that
// differ only in their leaf values share their trees, with one leaf value for each target.
Forest MergeForests(std::span<const Forest* const> forests);

}  // namespace oi::rewrites
