// The input sizes of an import into an application package.
#pragma once

#include "api/package/import_record.h"

namespace onnx_import {

oi::AxisSources GetAxisSources(const PackageImport& request);

// Imports `file` with the sizes that the package of `request` gives the inputs.
Model ImportForPackage(const ModelFile& file, const PackageImport& request);

}  // namespace onnx_import
