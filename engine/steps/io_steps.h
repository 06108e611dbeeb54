// The steps that convert inputs and outputs, and run checks. No other step can fail.
#pragma once

#include <optional>

#include "engine/planner/planning_context.h"
#include "engine/step.h"

namespace oi {

// The caller's buffers have the lowest ids: first the inputs, then the outputs.
inline BufferId GetInputBufferId(size_t input) { return static_cast<BufferId>(input); }
inline BufferId GetOutputBufferId(size_t input_count, size_t output) {
  return static_cast<BufferId>(input_count + output);
}

// These return the caller's buffer as a view of the port's node, if its elements need no
// conversion. Query inputs are never read in place, because their buffers may be freed after
// SetQuery().
std::optional<View> GetInPlaceInputView(const Program& program, size_t input);
std::optional<View> GetInPlaceOutputView(const Program& program, size_t output);

KernelMatch MakeInputMatch(const Program& program, size_t input);

// These matches have no results.
KernelMatch MakeOutputMatch(const PlanningContext& context, size_t output);
KernelMatch MakeCheckMatch(const Program& program, size_t check);

// `hashes` must be row-major doubles.
void AddStringOutputStep(StepBuilder& builder, const PlanningContext& context, int output,
                         const View& hashes);

// Records `failure` if it precedes the one in `frame`. Steps continue safely after a failure, so
// that the lowest failing document is reported.
void ReportFailure(const Frame& frame, Failure failure);

}  // namespace oi
