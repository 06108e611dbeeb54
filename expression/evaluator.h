// The reference evaluator, which defines the semantics of each node kind. It folds constants, and
// every rewrite and kernel is tested against it. It computes in double, and rounds once per node.
#pragma once

#include <span>
#include <vector>

#include "expression/graph.h"

namespace oi {

// `operands[i]` is the value of `node.operands[i].node`.
Array EvaluateNode(const Node& node, std::span<const Array> operands);

// Returns the values of `roots`, each in its node's shape. `inputs[i]` contains the cells of input
// i, in any shape. A root that is kNoNode yields an empty array.
std::vector<Array> Evaluate(const Graph& graph, std::span<const NodeId> roots,
                            std::span<const Array> inputs = {});

}  // namespace oi
