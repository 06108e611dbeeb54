// An entry `NAME=ALIAS` of Options::outputs selects the value NAME, and renames the output.
#pragma once

#include <string>
#include <vector>

#include "api/internal_state.h"

namespace onnx_import {

// Removes the aliases from `outputs`, and returns one for each entry, or "" if it has none. An
// entry that is the name of a value of `file` has none.
std::vector<std::string> TakeOutputAliases(const StateAccess::FileState& file,
                                           std::vector<std::string>& outputs);

// Throws if two outputs would have one name.
void RenameOutputs(const std::vector<std::string>& aliases, oi::Program& program);

}  // namespace onnx_import
