// Finds the names that a ranking expression or a feature list refers to, without parsing it.
#pragma once

#include <string>
#include <vector>

#include "config/schema/source.h"

namespace oi::schema {

// `name`, `name(arguments)` or `name(arguments).output`.
struct Reference {
  std::string name;
  std::vector<SourceRange> arguments;  // Trimmed, and with any quotes.
  std::string output;
  SourceRange range;
  int depth = 0;  // The number of enclosing argument lists.
};

// Returns every name outside comments and strings in order, so a call precedes the names in its
// arguments. Includes built-in functions, and the names of dimensions, fields and parameters.
std::vector<Reference> FindReferences(const SourceRange& text);

// Whether it is `onnx(...)`, `onnxModel(...)` or `onnx_vespa(...)`.
bool IsModelReference(const Reference& reference);

}  // namespace oi::schema
