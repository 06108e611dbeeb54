// Builds test programs from ranking expressions.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "expression/parser.h"

namespace oi {

// Maps a feature name to its type: {{"x", "tensor<float>(a[2])"}}
using FeatureTypes = std::map<std::string, std::string>;

inline Port MakePort(const std::string& name, const TensorType& type) {
  return {name, type.cell() == CellType::kDouble ? ElementType::kDouble : ElementType::kFloat,
          type.shape()};
}

// Returns a module that has only these inputs, sorted by name.
inline ExpressionModule MakeModuleWithInputs(const FeatureTypes& features) {
  ExpressionModule module{.name = "test"};
  for (const auto& [feature, text] : features) {
    const TensorType type = TensorType::Parse(text);
    module.inputs.push_back({MakePort(feature, type), feature, type});
  }
  return module;
}

inline void AddOutput(ExpressionModule& module, const std::string& expression,
                      const TensorType& type = {}) {
  const std::string name = "out" + std::to_string(module.outputs.size());
  module.functions.push_back({.name = name, .type = type, .expression = expression});
  module.outputs.push_back({MakePort(name, type), name});
}

inline Program ParseTestProgram(const std::string& expression, const std::string& type,
                                const FeatureTypes& features) {
  ExpressionModule module = MakeModuleWithInputs(features);
  AddOutput(module, expression, TensorType::Parse(type));
  return ParseModule(module);
}

template <typename Kind>
std::vector<const Node*> FindNodes(const Program& program) {
  std::vector<const Node*> nodes;
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    if (program.graph[id].As<Kind>() != nullptr) nodes.push_back(&program.graph[id]);
  }
  return nodes;
}

}  // namespace oi
