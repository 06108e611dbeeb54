// Orders the nodes of one Scope for lowering: only those that a requested value depends on, each
// after the producers of its inputs. It uses a worklist, so a long chain needs no deep stack.
#pragma once

#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "importer/scope.h"

namespace oi {

// Calls `lower_node` for each unvisited node of `scope` that the value `name` depends on, in
// topological order. `lower_node` must set the slots of the node's outputs. Throws an Error if the
// graph has a cycle.
void ScheduleProducers(Scope& scope, std::string_view name,
                       absl::FunctionRef<void(const OnnxNode&)> lower_node);

// Declares, from inside `lower_node`, that the node also reads `captures` from `scope`. If any of
// them is pending, this throws an exception that is not an Error. ScheduleProducers catches it,
// schedules their producers, and calls `lower_node` again, so `captures` must outlive the
// unwinding. Thus the captures of a subgraph that is never inlined are not lowered.
void RequireCaptures(const Scope& scope, std::span<const std::string_view> captures);

}  // namespace oi
