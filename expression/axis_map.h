// Composition of axis maps (Operand::axes), which lets a pass read the operands of an operand in
// the loop axes of the outermost consumer.
#pragma once

#include <vector>

#include "expression/graph.h"

namespace oi {

// `outer` is a use of some node, and `inner` is an operand of that node. Returns `inner` with its
// axis map expressed in the loop axes of the consumer that has `outer`. The node's k-th reduced
// axis maps to `first_reduced_axis + k`, and Operand::kIndexed is preserved.
Operand ComposeOperand(const Operand& outer, const Operand& inner, int first_reduced_axis = 0);

// ComposeOperand for each operand of the node `outer.node`.
std::vector<Operand> ComposeOperands(const Graph& graph, const Operand& outer,
                                     int first_reduced_axis = 0);

}  // namespace oi
