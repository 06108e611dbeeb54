#include "expression/program.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "expression/evaluator.h"

namespace oi {
namespace {

void RemoveRedundantChecks(Program& program) {
  // The range of each node, given that all earlier checks have passed.
  std::map<NodeId, ValueRange> proven_ranges;
  std::erase_if(program.checks, [&](const Program::Check& check) {
    if (check.node == kNoNode) return true;
    ValueRange& range =
        proven_ranges.try_emplace(check.node, program.graph[check.node].range).first->second;
    const bool is_redundant = range.IsWithin(check.bounds.low, check.bounds.high);
    range = {std::max(range.low, check.bounds.low), std::min(range.high, check.bounds.high),
             range.integral, false};
    return is_redundant;
  });
}

}  // namespace

std::vector<NodeId> Program::GetRoots() const {
  std::vector<NodeId> roots;
  for (const Output& output : outputs) roots.push_back(output.node);
  for (const Check& check : checks) roots.push_back(check.node);
  return roots;
}

std::string FormatOrigin(const Program& program, OriginId origin) {
  return origin == kNoOrigin ? "the expression" : ToString(program.origins[origin]);
}

ErrorContext MakeNodeContext(const Program& program, OriginId origin) {
  if (origin == kNoOrigin) return {.label = FormatOrigin(program, origin)};
  return MakeNodeContext(program.origins[origin]);
}

void CheckCellCount(const Program& program, NodeId id) {
  if (id == kNoNode || program.graph[id].As<ConstantOp>() != nullptr) return;
  const Node& node = program.graph[id];
  try {
    program.graph.limits().Check(&Limits::computed_cells, node.size());
  } catch (const Error& error) {
    throw error.AddContext(node.As<InputOp>() != nullptr ? "input " + Quoted(node.name)
                                                         : FormatOrigin(program, node.origin));
  }
}

void CheckAllCellCounts(const Program& program) {
  for (const NodeId id : program.graph.FindReachable(program.GetRoots())) {
    CheckCellCount(program, id);
  }
}

void EliminateDeadCode(Program& program) {
  RemoveRedundantChecks(program);
  std::vector<NodeId> roots = program.GetRoots();
  for (const Program::Input& input : program.inputs) roots.push_back(input.node);
  for (const Program::Input& input : program.inputs) CheckCellCount(program, input.node);
  for (const Program::Output& output : program.outputs) CheckCellCount(program, output.node);

  Graph live_graph(program.graph.limits());
  std::vector<NodeId> new_ids(program.graph.size());
  const auto remap = [&](NodeId& id) { id = id == kNoNode ? id : new_ids[id]; };
  for (const NodeId id : program.graph.FindReachable(roots)) {
    Node node = program.graph.TakeNode(id);
    for (Operand& operand : node.operands) remap(operand.node);
    if (node.As<ConstantOp>() != nullptr) live_graph.budget().CreditWeights(node.size());
    new_ids[id] = live_graph.AddNode(std::move(node));
  }
  for (Program::Input& input : program.inputs) remap(input.node);
  for (Program::Output& output : program.outputs) remap(output.node);
  for (Program::Check& check : program.checks) remap(check.node);
  program.graph = std::move(live_graph);
}

Error MakeCheckError(const Program& program, const Program::Check& check, double value) {
  return Error(check.bounds.FormatViolation(value), ErrorCode::kCheckFailed)
      .AddContext(MakeNodeContext(program, check.origin));
}

std::vector<Array> Evaluate(const Program& program, std::span<const Array> inputs) {
  CheckAllCellCounts(program);
  std::vector<Array> values = Evaluate(program.graph, program.GetRoots(), inputs);
  const size_t output_count = program.outputs.size();
  for (size_t i = 0; i < program.checks.size(); ++i) {
    const Program::Check& check = program.checks[i];
    if (const auto violation =
            check.bounds.FindFirstViolation(values[output_count + i].ToDoubles())) {
      throw MakeCheckError(program, check, *violation);
    }
  }
  values.resize(output_count);
  for (size_t i = 0; i < output_count; ++i) {
    values[i] = values[i].Reshape(program.outputs[i].port.shape);
  }
  return values;
}

}  // namespace oi
