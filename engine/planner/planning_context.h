#pragma once

#include <optional>
#include <utility>

#include "engine/planner/extent_map.h"
#include "engine/planner/kernel_selection.h"
#include "engine/planner/use_lists.h"
#include "engine/precision.h"
#include "engine/simd.h"
#include "expression/program.h"

namespace oi {

// The program being planned, its analyses, and the kernels selected for it so far.
struct PlanningContext {
  PlanningContext(const Program& source, SimdTarget target, ExtentMap node_extents)
      : program(source),
        simd(target),
        uses(source),
        extents(std::move(node_extents)),
        selection(source.graph.size()) {}

  const Graph& graph() const { return program.graph; }

  const Program& program;
  const SimdTarget simd;
  Precision precision = Precision::kFloat32;
  const UseLists uses;
  const ExtentMap extents;

  // The extent along which documents are packed (token_packing.h), and the size of its axis.
  std::optional<NodeExtent> token_extent;
  int64_t token_bound = 0;

  KernelSelection selection;
};

// Runs all kernel matchers in priority order.
void SelectSpecializedKernels(PlanningContext& context);

}  // namespace oi
