// Graph patterns that both code generation and the engine match.
#pragma once

#include <optional>

#include "expression/graph.h"

namespace oi {

// Returns the value of `node` if it is a constant of rank 0.
std::optional<double> MatchScalarConstant(const Node& node);

// Whether `node` is a constant whose cells are `first`, `first + 1`, and so on.
bool IsIotaConstant(const Node& node, int64_t first);

// Whether a dimension of `operand` follows the loop axis `axis`.
bool HasAxis(const Operand& operand, int axis);

// shifted = input - max(input); exp = exp(shifted); result = exp / sum(exp)
//
// The maximum may skip or propagate NaN, since a NaN makes the sum NaN in both cases.
//
// Each Operand is indexed by the loop axes of the consumer of the result, as by ComposeOperand().
struct SoftmaxPattern {
  Operand input;
  Operand max;
  Operand shifted;
  Operand exp;
  Operand sum;
  Axes reduced_axes;  // The loop axes that both `max` and `sum` reduce, in ascending order.
};

// Matches the node of `result`, regardless of cell types and of other users of the intermediate
// nodes. To match a node in its own axes, pass {id, MakeAxisRange(0, node.rank())}.
std::optional<SoftmaxPattern> MatchSoftmax(const Graph& graph, const Operand& result);

}  // namespace oi
