// Checks the invariants of the IR that node.h and program.h state. A violation is a bug in the
// builder or in a pass, so it throws an Error with ErrorCode::kInternal that shows the node.
#pragma once

#include "expression/program.h"

namespace oi {

// Checks each node's operands, axis maps, shape, parameters and stage.
void VerifyGraph(const Graph& graph);

// Also checks the program's ports, run-time checks and origins.
void VerifyProgram(const Program& program);

}  // namespace oi
