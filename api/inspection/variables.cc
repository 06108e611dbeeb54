#include "api/inspection/variables.h"

#include "api/inspection/type_names.h"

namespace onnx_import {

Variables CollectVariables(const oi::OnnxGraph& graph, const oi::InferredTypes& inferred) {
  Variables variables;
  for (const oi::OnnxNode& node : graph.nodes) {
    for (const std::string& output : node.outputs) variables.try_emplace(output);
  }
  for (const oi::OnnxTensor& tensor : graph.initializers) {
    variables[tensor.name].declared = MakeOnnxTensorType(tensor.element, tensor.cells.shape());
  }
  for (const auto* list : {&graph.value_infos, &graph.inputs, &graph.outputs}) {
    for (const auto& [name, type] : *list) variables[name].declared = type;
  }
  for (const auto& [name, port] : inferred) {
    variables[name].inferred = MakeOnnxTensorType(port.element, port.shape);
  }
  variables.erase("");
  return variables;
}

}  // namespace onnx_import
