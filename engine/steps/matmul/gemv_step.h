// The step for a dense float layer, which uses a GEMV kernel for a block of one document.
#pragma once

#include <memory>
#include <span>

#include "engine/kernels/gemv.h"
#include "engine/planner/step_builder.h"

namespace oi {

// Whether enough cells of node `id` are likely to be 0 that skipping zeros is profitable.
bool IsLikelySparse(const Graph& graph, NodeId id);

// `row`, `result` and `addends` must be contiguous. `batch_step` runs blocks of several documents.
std::unique_ptr<Step> MakeGemvStep(Gemv gemv, const View& row, std::span<const View> addends,
                                   const View& result, std::unique_ptr<Step> batch_step);

}  // namespace oi
