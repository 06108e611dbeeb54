#include "api/output_aliases.h"

#include <algorithm>

#include "base/error.h"
#include "onnx_import/text.h"
#include "tensor/vespa_strings.h"

namespace onnx_import {
namespace {

bool HasValue(const StateAccess::FileState& file, const std::string& name) {
  if (file.onnx() == nullptr) {
    return std::ranges::any_of(std::get<oi::ExpressionModule>(file.content).outputs,
                               [&](const auto& output) { return output.port.name == name; });
  }
  const oi::OnnxGraph& graph = file.onnx()->graph;
  const auto produces = [&](const oi::OnnxNode& node) {
    return std::ranges::contains(node.outputs, name);
  };
  return std::ranges::any_of(graph.nodes, produces) ||
         std::ranges::contains(graph.inputs, name, &oi::OnnxValueInfo::name) ||
         std::ranges::contains(graph.initializers, name, &oi::OnnxTensor::name);
}

}  // namespace

std::vector<std::string> TakeOutputAliases(const StateAccess::FileState& file,
                                           std::vector<std::string>& outputs) {
  std::vector<std::string> aliases;
  for (std::string& output : outputs) {
    std::string& alias = aliases.emplace_back();
    const size_t equals = output.rfind('=');
    if (equals == std::string::npos || HasValue(file, output)) continue;
    alias = output.substr(equals + 1);
    output.resize(equals);
    if (oi::SanitizeIdentifier(alias) != alias) {
      throw oi::MakeError(oi::ErrorCode::kInvalidOption,
                          "the alias must be an identifier of letters, digits and _, got {}",
                          Quoted(alias))
          .AddContext(oi::ContextKind::kOutput, output);
    }
  }
  return aliases;
}

void RenameOutputs(const std::vector<std::string>& aliases, oi::Program& program) {
  const auto is_model_output = [](const auto& output) { return !output.port.is_size; };
  if (std::ranges::count_if(program.outputs, is_model_output) != std::ssize(aliases) &&
      !std::ranges::all_of(aliases, &std::string::empty)) {
    throw oi::MakeError(oi::ErrorCode::kInvalidOption,
                        "an alias names one output, but a selected sequence becomes several")
        .AddFix({"select the tensors of the sequence by their own names"});
  }
  for (size_t i = 0; i < aliases.size(); ++i) {
    if (!aliases[i].empty()) program.outputs[i].port.name = aliases[i];
  }
  for (const std::string& alias : aliases) {
    const auto has_name = [&](const auto& output) { return output.port.name == alias; };
    if (!alias.empty() && std::ranges::count_if(program.outputs, has_name) > 1) {
      oi::ThrowError(oi::ErrorCode::kInvalidOption, "the alias {} names more than one output",
                     Quoted(alias));
    }
  }
}

}  // namespace onnx_import
