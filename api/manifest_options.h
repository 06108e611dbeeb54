#pragma once

#include "expression/program.h"
#include "importer/importer.h"

namespace onnx_import {

// Applies the name, outputs, bindings and constants of `options` to a `program` that was parsed
// from a manifest. Its sizes are fixed, so the sizes in `options` must match them.
void ApplyManifestOptions(const oi::ImportOptions& options, oi::Program& program);

}  // namespace onnx_import
