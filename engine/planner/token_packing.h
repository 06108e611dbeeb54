// Packs the tokens of several documents into shared matrix products.
//
// A value is token-major if its first dimension has the plan's token extent. Its buffer then
// contains the rows of a block's documents back to back. A dense layer whose operands are all
// token-major runs once over those rows. Every other step runs once per document, with a buffer
// table that points to that document's rows (engine/packed_block.h).
#pragma once

#include "absl/functional/function_ref.h"
#include "engine/planner/planning_context.h"

namespace oi {

// Sets `context.token_extent` and `context.token_bound` to those of the rows with the most work in
// dense layers, if documents differ in their number.
void ChooseTokenExtent(PlanningContext& context);

// Whether `match` is a dense layer that computes each row from the same row of its inputs, for
// which `is_token_major` holds.
bool CanPackMatch(const PlanningContext& context, const KernelMatch& match,
                  const NodeExtent& extent, absl::FunctionRef<bool(NodeId)> is_token_major);

}  // namespace oi
