// Takes the sizes that a model leaves open from the types of the features that its inputs read.
#pragma once

#include "config/application/profile_context.h"
#include "importer/importer.h"

namespace onnx_import {

// Extends `options.dims` and `options.shapes`. A binding's type is the stated one, or else the one
// that `context`, which may be null, declares. A leading axis of size 1 remains a batch axis. A
// type that does not match its input is ignored, since importing or writing the model reports it.
void AddBoundSizes(const oi::Model& model, const oi::ProfileContext* context,
                   oi::ImportOptions& options);

}  // namespace onnx_import
