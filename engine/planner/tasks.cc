#include "engine/planner/tasks.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "base/error.h"
#include "engine/fusion/group_compiler.h"
#include "engine/steps/fallback_steps.h"
#include "engine/steps/io_steps.h"

namespace oi {
namespace {

// Appends to `match.inputs` the length nodes of the extents of its nodes and inputs.
void AddExtentInputs(const PlanningContext& context, KernelMatch& match) {
  if (context.extents.empty()) return;
  std::vector<NodeId> values = match.inputs;
  values.append_range(match.results);
  values.append_range(match.intermediates);
  for (const NodeId id : values) {
    for (const std::optional<NodeExtent>& extent : context.extents.GetAll(id)) {
      if (extent && !std::ranges::contains(match.inputs, extent->length)) {
        match.inputs.push_back(extent->length);
      }
    }
  }
}

struct Liveness {
  std::vector<bool> is_live;
  std::vector<bool> is_stored;  // Whether a step other than a fused step reads the node.
};

Liveness ComputeLiveness(PlanningContext& context, const BranchAnalysis& branches) {
  const Graph& graph = context.graph();
  Liveness liveness{std::vector<bool>(graph.size()), std::vector<bool>(graph.size())};
  std::vector<NodeId> pending;
  const auto mark_live = [&](NodeId id, bool is_stored) {
    if (id == kNoNode || graph[id].stage == Stage::kConstant) return;
    if (is_stored) liveness.is_stored[id] = true;
    if (!liveness.is_live[id]) pending.push_back(id);
    liveness.is_live[id] = true;
  };
  for (const NodeId root : context.program.GetRoots()) mark_live(root, true);
  for (const NodeId condition : branches.GetConditionNodes()) mark_live(condition, true);
  std::vector<bool> visited(context.selection.matches().size());
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    for (const std::optional<NodeExtent>& extent : context.extents.GetAll(id)) {
      if (extent) mark_live(extent->length, true);
    }
    if (const int producer = context.selection.GetProducer(id);
        producer == KernelSelection::kNoMatch) {
      for (const Operand& operand : graph[id].operands)
        mark_live(operand.node, !IsFusible(graph[id]));
    } else if (!visited[producer]) {
      visited[producer] = true;
      AddExtentInputs(context, context.selection.matches()[producer]);
      for (const NodeId input : context.selection.matches()[producer].inputs)
        mark_live(input, true);
    }
  }
  return liveness;
}

// Returns the match for the non-fusible node `id`, or nullopt if it needs no task.
struct FallbackMatchVisitor {
  using Result = std::optional<KernelMatch>;

  Result operator()(const InputOp& op) const {
    if (GetInPlaceInputView(program, op.index)) return std::nullopt;
    return MakeInputMatch(program, op.index);
  }
  Result operator()(const StridedViewOp&) const {
    return KernelMatch{.results = {id}, .inputs = {program.graph[id].operands[0].node}};
  }
  Result operator()(const GatherOp&) const { return MakeGatherMatch(program.graph, id); }
  Result operator()(const ConcatOp&) const { return MakeConcatMatch(program.graph, id); }
  Result operator()(const SortRankOp&) const { return MakeSortRankMatch(program.graph, id); }
  // The median is the only reduction that is not fusible.
  Result operator()(const ReduceOp&) const { return MakeMedianMatch(program.graph, id); }

  // Constants have no task, forests have their own matcher, and the other two kinds are fusible.
  Result operator()(const ConstantOp&) const { ThrowMissingKernel(); }
  Result operator()(const ForestOp&) const { ThrowMissingKernel(); }
  Result operator()(const ElementwiseOp&) const { ThrowMissingKernel(); }
  Result operator()(const ContractOp&) const { ThrowMissingKernel(); }

  [[noreturn]] void ThrowMissingKernel() const {
    ThrowError(ErrorCode::kInternal, "no kernel implements node {}", ToString(program.graph, id));
  }

  const Program& program;
  NodeId id;
};

void SelectFallbackKernels(PlanningContext& context, const BranchAnalysis& branches) {
  const Liveness liveness = ComputeLiveness(context, branches);
  const auto add_match = [&](KernelMatch match) {
    AddExtentInputs(context, match);
    context.selection.AddMatch(std::move(match));
  };
  std::vector<NodeId> fusible;
  for (NodeId id = 0; id < context.graph().size(); ++id) {
    if (!liveness.is_live[id] || context.selection.GetProducer(id) != KernelSelection::kNoMatch)
      continue;
    if (IsFusible(context.graph()[id])) {
      fusible.push_back(id);
    } else if (std::optional<KernelMatch> match =
                   std::visit(FallbackMatchVisitor{context.program, id}, context.graph()[id].op)) {
      add_match(*std::move(match));
    }
  }
  for (FusionGroup& group : BuildFusionGroups(context, fusible, liveness.is_stored)) {
    add_match(MakeFusedMatch(context.graph(), std::move(group)));
  }
}

// Returns the tasks of the checks and outputs, sorted by node id to keep lifetimes short.
std::vector<Task> MakeRootTasks(const PlanningContext& context) {
  const Program& program = context.program;
  std::vector<Task> tasks;
  for (size_t i = 0; i < program.checks.size(); ++i) {
    if (program.checks[i].node == kNoNode) continue;
    const bool per_query = program.graph[program.checks[i].node].stage == Stage::kQuery;
    tasks.push_back({MakeCheckMatch(program, i), per_query ? Stage::kQuery : Stage::kDocument});
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    if (program.outputs[i].node == kNoNode || program.outputs[i].port.is_size) continue;
    tasks.push_back({MakeOutputMatch(context, i)});
  }
  for (Task& task : tasks) AddExtentInputs(context, task.match);
  std::ranges::stable_sort(tasks, {}, [](const Task& task) { return task.match.inputs[0]; });
  // A task that does nothing makes the token extent the first value that is computed.
  if (context.token_extent)
    tasks.insert(tasks.begin(), {{.inputs = {context.token_extent->length}}});
  return tasks;
}

Task MakeTask(const Graph& graph, KernelMatch match, const BranchAnalysis& branches) {
  const Stage stage = graph[match.results[0]].stage;
  std::vector<BranchCondition> conditions = branches.GetConditions(match);
  std::erase_if(conditions, [&](const BranchCondition& x) { return graph[x.node].stage > stage; });
  for (const BranchCondition& condition : conditions) match.inputs.push_back(condition.node);
  return {std::move(match), stage, std::move(conditions)};
}

}  // namespace

std::vector<Task> OrderTasks(PlanningContext& context) {
  const BranchAnalysis branches(context);
  SelectFallbackKernels(context, branches);
  std::vector<Task> order;
  std::vector<bool> visited(context.selection.matches().size());
  std::vector<std::pair<Task, size_t>> stack;  // Each task with the index of its next input.
  for (Task& root : MakeRootTasks(context)) {
    stack.emplace_back(std::move(root), 0);
    while (!stack.empty()) {
      auto& [task, next] = stack.back();
      if (next == task.match.inputs.size()) {
        if (task.match.build || !task.match.results.empty()) order.push_back(std::move(task));
        stack.pop_back();
        continue;
      }
      const NodeId input = task.match.inputs[next++];
      const int producer = context.selection.GetProducer(input);
      if (producer == KernelSelection::kNoMatch || visited[producer]) continue;
      visited[producer] = true;
      stack.emplace_back(
          MakeTask(context.graph(), std::move(context.selection.matches()[producer]), branches), 0);
    }
  }
  std::ranges::stable_partition(order,
                                [](const Task& task) { return task.stage == Stage::kQuery; });
  return order;
}

}  // namespace oi
