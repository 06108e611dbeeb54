// A content node hashes the value of a string query input only if it is not a number, and drops a
// leading apostrophe. The model expects the hash of every string.
#pragma once

#include "config/codegen/module_builder.h"

namespace oi::codegen {

// Whether `feature` is a string in each query, rather than a hash that the client computes.
bool IsQueryString(const Port& port, const CodeFragment& feature);

// Returns `feature` with the value that a content node provides for each of the model's categories
// replaced by the category's hash. With `is_deployment`, throws if that cannot be exact.
CodeFragment EmitQueryStringHash(const Program& program, const Program::Input& input,
                                 const CodeFragment& feature, bool is_deployment,
                                 ModuleBuilder& builder);

}  // namespace oi::codegen
