// Compiles a Program to a Schedule: kernel selection, task ordering, block sizing, step building.
#include <algorithm>

#include "base/error.h"
#include "engine/padding/extent_analysis.h"
#include "engine/planner/layout_assignment.h"
#include "engine/planner/planning_context.h"
#include "engine/planner/schedule_builder.h"
#include "engine/planner/size_program.h"
#include "engine/planner/tasks.h"
#include "engine/planner/token_packing.h"
#include "engine/schedule.h"
#include "expression/cost_model.h"

namespace oi {
namespace {

// The values of a block should fit in the L2 cache. Weights that exceed it are reloaded once per
// block, which justifies larger blocks despite their cache misses.
constexpr int64_t kMinBlockBytes = int64_t{256} << 10;
constexpr int64_t kMaxBlockBytes = int64_t{1} << 20;
constexpr int64_t kLargeDocumentBytes = int64_t{48} << 10;
constexpr int64_t kMaxBlockSize = 128;

int64_t GetStorageBytes(const Node& node) {
  return node.size() * static_cast<int64_t>(GetCellBytes(DecayCellType(node.cell)));
}

// Returns the total size of the constant operands of contractions at `stage` or later.
int64_t ComputeWeightBytes(const PlanningContext& context, Stage stage) {
  const Graph& graph = context.graph();
  const auto is_contraction = [&](NodeId user) {
    return graph[user].As<ContractOp>() != nullptr && graph[user].stage >= stage;
  };
  int64_t bytes = 0;
  for (const NodeId id : context.uses.nodes()) {
    if (graph[id].stage == Stage::kConstant &&
        std::ranges::any_of(context.uses.users(id), is_contraction)) {
      bytes += GetStorageBytes(graph[id]);
    }
  }
  return bytes;
}

// Returns the peak size of the live values of one document, excluding its inputs.
int64_t ComputePeakBytes(const Graph& graph, std::span<const Task> tasks) {
  std::vector<size_t> last_read(graph.size());
  std::vector<int64_t> byte_deltas(tasks.size() + 1);
  for (size_t i = tasks.size(); i-- > 0 && tasks[i].stage == Stage::kDocument;) {
    const KernelMatch& match = tasks[i].match;
    const size_t live_until = match.build ? i : last_read[match.results[0]];
    for (const NodeId id : match.inputs) last_read[id] = std::max(last_read[id], live_until);
    if (!match.build) continue;
    for (const NodeId id : match.results) {
      byte_deltas[i] += GetStorageBytes(graph[id]);
      byte_deltas[std::max(last_read[id], i) + 1] -= GetStorageBytes(graph[id]);
    }
  }
  int64_t peak_bytes = 1;
  int64_t live_bytes = 0;
  for (const int64_t bytes : byte_deltas) peak_bytes = std::max(peak_bytes, live_bytes += bytes);
  return peak_bytes;
}

// Whether documents differ in the size of a port or in an extent.
bool HasDocumentSizes(const PlanningContext& context) {
  const Program& program = context.program;
  for (const Program::Input& input : program.inputs) {
    if (input.port.is_size && program.graph[input.node].stage == Stage::kDocument) return true;
  }
  for (const Program::Output& output : program.outputs) {
    if (output.port.is_size) return true;
  }
  for (const NodeId id : context.uses.nodes()) {
    for (const std::optional<NodeExtent>& extent : context.extents.GetAll(id)) {
      if (extent && program.graph[extent->length].stage == Stage::kDocument) return true;
    }
  }
  return false;
}

int64_t ChooseBlockSize(const PlanningContext& context, std::span<const Task> tasks) {
  if (HasDocumentSizes(context)) return 1;
  const int64_t weight_bytes = ComputeWeightBytes(context, Stage::kDocument);
  const int64_t peak_bytes = ComputePeakBytes(context.graph(), tasks);
  // Batching does not help if one document fills the L1 cache and is larger than the weights.
  if (peak_bytes >= std::max(weight_bytes, kLargeDocumentBytes)) return 1;
  const int64_t budget = std::clamp(weight_bytes / 2, kMinBlockBytes, kMaxBlockBytes);
  return std::clamp<int64_t>(budget / peak_bytes, 1, kMaxBlockSize);
}

void CopySignature(const Program& program, Schedule& schedule) {
  for (const Program::Input& input : program.inputs) {
    schedule.inputs.push_back(input.port);
    schedule.max_sizes.push_back(
        input.port.is_size ? static_cast<int64_t>(program.graph[input.node].range.high) : 0);
    schedule.is_query_input.push_back(input.node == kNoNode
                                          ? input.binding.IsPerQuery()
                                          : program.graph[input.node].stage != Stage::kDocument);
  }
  for (const Program::Output& output : program.outputs) schedule.outputs.push_back(output.port);
  for (Program::Check check : program.checks) {
    if (check.origin != kNoOrigin) {
      schedule.check_metadata.origins.push_back(program.origins[check.origin]);
      check.origin = static_cast<OriginId>(schedule.check_metadata.origins.size() - 1);
    }
    schedule.check_metadata.checks.push_back(std::move(check));
  }
}

void CheckScoringWork(const Program& program) {
  double work = 0;
  for (const NodeId id : program.graph.FindReachable(program.GetRoots()))
    work += EstimateCost(program.graph[id]);
  program.graph.limits().Check(&Limits::scoring_work, static_cast<int64_t>(std::min(work, 0x1p62)));
}

}  // namespace

Schedule MakeSchedule(const Program& program, const PlanOptions& options) {
  if (!std::ranges::contains(GetSupportedSimdTargets(), options.simd)) {
    ThrowError(ErrorCode::kInvalidOption, "this CPU does not support the SIMD target {}",
               GetSimdTargetName(options.simd));
  }
  if (options.threads < 1 || options.threads > PlanOptions::kMaxThreads) {
    ThrowError(ErrorCode::kInvalidOption, "threads is {}: expected a value from 1 to {}",
               options.threads, PlanOptions::kMaxThreads);
  }
  CheckScoringWork(program);
  const std::optional<Program> transposed = AssignContractionLayouts(program, options.simd);
  const Program& laid_out = transposed ? *transposed : program;
  const std::optional<BoundedProgram> bounded = AnalyzeExtents(laid_out, options.simd);
  PlanningContext context(bounded ? bounded->program : laid_out, options.simd,
                          bounded ? bounded->extents : ExtentMap());
  context.precision = options.precision;
  ChooseTokenExtent(context);
  ConstantEvaluator constants(context.graph(), context.uses);
  SelectSpecializedKernels(context);
  const std::vector<Task> tasks = OrderTasks(context);

  Schedule schedule;
  CopySignature(context.program, schedule);
  schedule.thread_count = options.threads;
  if (const std::optional<Program> sizes = ExtractSizeProgram(program)) {
    schedule.output_sizes = std::make_shared<const Schedule>(MakeSchedule(*sizes, {options.simd}));
  }
  schedule.block_size = ChooseBlockSize(context, tasks);
  BuildSteps(context, tasks, constants, options.cache, ComputeWeightBytes(context, Stage::kQuery),
             schedule);
  program.graph.limits().Check(&Limits::scorer_bytes, static_cast<int64_t>(schedule.arena_bytes));
  return schedule;
}

}  // namespace oi
