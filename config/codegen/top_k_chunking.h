#pragma once

#include <optional>

#include "expression/program.h"

namespace oi::codegen {

// In Vespa, sorting n cells takes n^2 steps. This rewrites each selection of the top k on a long
// axis to keep the top k of each chunk, and to recurse, which takes a small multiple of n * k
// steps. Returns nullopt if `program` has no such selection.
std::optional<Program> ChunkTopKSelections(const Program& program);

}  // namespace oi::codegen
