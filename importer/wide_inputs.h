// Finds the inputs that a model treats as arbitrary 64-bit ids, and lowers the nodes that read them
// exactly. Other integer inputs, such as token ids, stay in the IR, where they are faster.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "importer/scope.h"

namespace oi {

// Returns the 64-bit inputs from which integer arithmetic and data movement lead to a remainder, a
// bitwise operator, or an operation with a constant that exceeds 2^53.
std::set<std::string> FindWideInputs(const OnnxGraph& graph, const GraphIndex& index);

// Returns the result of `node` as a derived input, if it needs and can have one. Otherwise requires
// that the wide operands whose values `node` reads are exact as doubles.
std::optional<ops::Value> TryLowerWideNode(const Scope& scope, const OnnxNode& node,
                                           ops::IntermediateOperation& operation);

}  // namespace oi
