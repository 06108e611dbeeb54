// Matches a reduction of
//
//   if(keys[0] == probes[0] && keys[1] == probes[1] && ... && filters..., value, fill)
//
// where each key is a constant vector along one loop axis, the key axis, and no probe or filter has
// that axis. The key axis may be reduced or not. Every Operand is indexed by the reduction's loop
// axes.
//
// Also matches a scatter without a reduction, in which such a maximum finds the last update:
//
//   concat(x, updates)[max over j of if(i == targets[j], n + j, i)]
//
// Its loop axes are those of the gather, followed by j.
#pragma once

#include <optional>
#include <vector>

#include "expression/graph.h"

namespace oi {

struct JoinPattern {
  static constexpr size_t kMaxConditionCount = 8;  // Keys and filters together.

  std::optional<Aggregator>
      aggregator;  // If absent, the last matching value replaces the fill value.
  Shape loop_shape;
  int key_axis = 0;
  std::vector<NodeId> keys;
  std::vector<Operand> probes;  // Indexed like `keys`.
  std::vector<Operand> filters;
  std::optional<Operand> value;  // If absent, the condition itself is reduced, so the value is 1.

  // If absent, the fill value is 0. It is the aggregator's identity, or else a bound that no value
  // passes and that does not vary along a reduced axis. So it can be the initial result.
  std::optional<Operand> fill;

  std::vector<NodeId> intermediates;
};

std::optional<JoinPattern> MatchJoin(const Graph& graph, NodeId id);

}  // namespace oi
