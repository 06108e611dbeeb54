#pragma once

#include <map>
#include <string>

#include "importer/importer.h"

namespace onnx_import {

// A type has the kind kUnknown if the file did not declare it, or the import did not infer it.
struct VariableTypes {
  oi::OnnxType declared;
  oi::OnnxType inferred;
};

using Variables = std::map<std::string, VariableTypes>;

// Collects the types of every value in `graph`, excluding subgraphs.
Variables CollectVariables(const oi::OnnxGraph& graph, const oi::InferredTypes& inferred);

}  // namespace onnx_import
