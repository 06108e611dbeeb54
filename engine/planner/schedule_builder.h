#pragma once

#include <cstdint>
#include <span>

#include "engine/planner/constant_evaluator.h"
#include "engine/planner/tasks.h"
#include "engine/schedule.h"

namespace oi {

// Lets each task add its steps to `schedule`, and lays out the buffers. `schedule.block_size` must
// be set, `cache` may be null, and `weight_bytes` is the value of StepBuilder::weight_bytes().
void BuildSteps(const PlanningContext& context, std::span<const Task> tasks,
                ConstantEvaluator& constants, WeightCache* cache, int64_t weight_bytes,
                Schedule& schedule);

}  // namespace oi
