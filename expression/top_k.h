// Selection of the first cells of a stable sort. The IR has no such node: it inverts the ranks,
//
//   max over i of if(rank(keys)[i] == position, i, 0)
//
// which takes n steps for each position. Neither the engine nor Vespa evaluates it in that form.
#pragma once

#include <optional>
#include <vector>

#include "expression/graph.h"

namespace oi {

// Each Operand is indexed by the loop axes of the reduction, whose reduced axis is the sorted one.
struct TopKPattern {
  Operand keys;
  Operand positions;  // Integers in [0, k), which do not vary along the sorted axis.
  int64_t k = 0;
  bool descending = false;
  std::vector<NodeId> intermediates;
};

std::optional<TopKPattern> MatchTopK(const Graph& graph, NodeId id);

}  // namespace oi
