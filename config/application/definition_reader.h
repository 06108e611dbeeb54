// Reads back a rank profile or a `.model` that onnx-import wrote.
#pragma once

#include "base/files.h"
#include "config/codegen.h"

namespace oi {

// Returns the inputs and outputs of `emitted` with the functions and constants of the file
// `definition` in `application`. It has no checks, which Vespa does not evaluate, and the types of
// its functions are unset. A function that is an input's feature is not read.
ExpressionModule ReadDefinition(const Path& application, const Path& definition, Dialect dialect,
                                ExpressionModule emitted, const Limits& limits);

}  // namespace oi
