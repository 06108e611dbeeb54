// Whole-program analysis that precedes code generation: use counts, fusion and softmax detection.
#pragma once

#include <vector>

#include "expression/program.h"

namespace oi::codegen {

struct UseAnalysis {
  struct NodeInfo {
    int use_count = 0;  // References to the node in the emitted expressions.
    Stage latest_use_stage = Stage::kConstant;  // The latest stage among its users.
    bool has_check = false;  // Read by a check. Vespa evaluates no checks, so this is not a use.
    bool is_fused = false;   // Computed inside the expression of its only user.
    bool is_softmax_max = false;  // A maximum whose value is irrelevant in a row with a NaN.
    std::vector<Operand> leaves;  // The operands after fusion, mapped to the node's loop axes.
  };

  std::vector<NodeId> order;        // The nodes reachable from the roots, in topological order.
  std::vector<NodeInfo> node_info;  // Indexed by NodeId.
};

UseAnalysis AnalyzeUses(const Program& program, bool include_checks);

// Whether rounding to float cannot have changed a value in `range`.
bool IsSmallInteger(const ValueRange& range);

// Whether rounding an elementwise node's double result to its cell type is the identity.
bool IsRoundingExact(const Graph& graph, const Node& node);

}  // namespace oi::codegen
