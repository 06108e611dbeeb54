#pragma once

#include <vector>

#include "engine/planner/branch_analysis.h"
#include "engine/planner/planning_context.h"

namespace oi {

// A live match. One without `build` is a strided view of its operand, and has no step.
struct Task {
  KernelMatch match;
  Stage stage = Stage::kDocument;
  std::vector<BranchCondition> conditions;  // The results are read only if all of these are met.
};

// Selects fallback kernels for the unmatched nodes, and returns all live matches in topological
// order, query tasks first. The matches are moved out of `context.selection`.
std::vector<Task> OrderTasks(PlanningContext& context);

}  // namespace oi
