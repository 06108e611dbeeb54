#include "api/manifest_options.h"

#include <algorithm>
#include <utility>

#include "api/exceptions.h"
#include "base/error.h"
#include "base/strings.h"
#include "expression/builder.h"
#include "importer/bindings.h"
#include "tensor/vespa_strings.h"

namespace onnx_import {
namespace {

using oi::ErrorCode;
using oi::Program;

constexpr std::string_view kFixedSizesHint =
    "a manifest's sizes are fixed, so emit it again from the ONNX model";

template <typename Item>
std::vector<std::string> GetPortNames(const std::vector<Item>& items) {
  std::vector<std::string> names;
  for (const Item& item : items) names.push_back(item.port.name);
  return names;
}

template <typename Item>
const Item& FindByPortName(const std::vector<Item>& items, const char* role,
                           const std::string& name) {
  const auto found =
      std::ranges::find_if(items, [&](const Item& item) { return item.port.name == name; });
  if (found == items.end()) {
    oi::ThrowError(ErrorCode::kInvalidOption, "the model has no {} {}{}", role, oi::Quoted(name),
                   oi::FormatSuggestion(name, GetPortNames(items)));
  }
  return *found;
}

void CheckShape(const Program& program, const std::string& input, const oi::Shape& shape) {
  const oi::Shape& expected = FindByPortName(program.inputs, "input", input).port.shape;
  if (expected != shape) {
    oi::ThrowError(ErrorCode::kInvalidOption, "input {}: expected the shape {}, got {}; {}",
                   oi::Quoted(input), oi::ToString(expected), oi::ToString(shape), kFixedSizesHint);
  }
}

// A manifest has no symbolic dimension names, so a `dims` entry is rejected only if no input axis
// has its size.
void CheckSizes(const oi::ImportOptions& options, const Program& program) {
  for (const auto& [name, size] : options.dims) {
    const auto has_size = [&](const Program::Input& input) {
      return std::ranges::contains(input.port.shape, size);
    };
    if (std::ranges::none_of(program.inputs, has_size)) {
      oi::ThrowError(ErrorCode::kInvalidOption, "dimension {}: no input has an axis of size {}; {}",
                     oi::Quoted(name), size, kFixedSizesHint);
    }
  }
  if (!options.max_dims.empty()) {
    throw oi::MakeError(ErrorCode::kInvalidOption, "dimension {}: a manifest has no run-time sizes",
                        oi::Quoted(options.max_dims.begin()->first))
        .AddFix({"load the ONNX model instead"});
  }
  for (const auto& [input, shape] : options.shapes) CheckShape(program, input, shape);
  for (const auto& [input, value] : options.samples) FindByPortName(program.inputs, "input", input);
  for (const auto& [input, value] : options.constants) {
    CheckShape(program, input, value.cells.shape());
  }
}

void RebindInputs(std::span<const oi::BindingRule> rules, Program& program) {
  const auto bindings = oi::MatchBindings(rules, GetPortNames(program.inputs));
  for (size_t i = 0; i < bindings.size(); ++i) {
    Program::Input& input = program.inputs[i];
    input.binding = bindings[i].value_or(input.binding);
    WithErrorContext(oi::ContextKind::kInput, input.port.name,
                     [&] { CheckBinding(input.binding, input.port); });
  }
}

// Rebuilds every node, since constant folding and each node's stage depend on the inputs.
void RebuildGraph(const std::map<std::string, oi::OnnxTensor>& constants, Program& program) {
  oi::Graph graph(program.graph.limits());
  std::vector<oi::Expr> values(program.graph.size());
  std::vector<Program::Input> inputs;
  for (const auto& [port, binding, node] : program.inputs) {
    oi::Expr value;
    if (const auto constant = constants.find(port.name); constant != constants.end()) {
      value = Constant(graph, constant->second.cells);
      for (const auto& text : constant->second.strings)
        program.strings[oi::HashString(text)] = text;
    } else {
      value = MakeInput(graph, static_cast<int>(inputs.size()), GetComputeCellType(port.element),
                        port.shape, binding.IsPerQuery() ? oi::Stage::kQuery : oi::Stage::kDocument,
                        InferRange(port.element));
      inputs.push_back({port, binding, value.id()});
    }
    if (node != oi::kNoNode) values[node] = Reshape(value, program.graph[node].shape);
  }
  for (oi::NodeId id = 0; id < program.graph.size(); ++id) {
    const oi::Node& node = program.graph[id];
    std::vector<oi::Expr> operands;
    for (const oi::Operand& operand : node.operands) operands.push_back(values[operand.node]);
    graph.origin_tracker().set_current(node.origin);
    if (node.As<oi::ConstantOp>() != nullptr) graph.budget().CreditWeights(node.size());
    if (node.As<oi::InputOp>() == nullptr) values[id] = RebuildNode(graph, node, operands);
    graph.SetNameIfEmpty(values[id].id(), node.name);
  }
  const auto remap = [&](oi::NodeId& id) {
    if (id != oi::kNoNode) id = Materialize(values[id]).id();
  };
  for (Program::Output& output : program.outputs) remap(output.node);
  for (Program::Check& check : program.checks) remap(check.node);
  program.inputs = std::move(inputs);
  program.graph = std::move(graph);
}

}  // namespace

void ApplyManifestOptions(const oi::ImportOptions& options, Program& program) {
  CheckSizes(options, program);
  if (!options.name.empty()) program.name = oi::SanitizeIdentifier(options.name);
  if (!options.outputs.empty()) {
    std::vector<Program::Output> outputs;
    for (const auto& name : options.outputs)
      outputs.push_back(FindByPortName(program.outputs, "output", name));
    program.outputs = std::move(outputs);
  }
  if (!options.bindings.empty() || !options.constants.empty()) {
    RebindInputs(options.bindings, program);
    RebuildGraph(options.constants, program);
  }
  EliminateDeadCode(program);
}

}  // namespace onnx_import
