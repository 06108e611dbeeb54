// Builds a Report from the model file, and adds the results of the import stages that succeed.
#include "api/inspection/report.h"

#include <cmath>

#include "api/exceptions.h"
#include "api/inspection/type_names.h"
#include "api/internal_state.h"
#include "config/codegen.h"
#include "expression/rewrites.h"
#include "importer/node_resolver.h"
#include "importer/provenance.h"

namespace onnx_import {
namespace {

void AddStoredTensor(const oi::OnnxTensor& tensor, Cost& stored) {
  const auto cells = static_cast<double>(tensor.cells.size());
  stored.parameters += cells;
  stored.bytes += std::ceil(cells * GetElementInfo(tensor.element).bits / 8);
}

void AddNodes(const oi::OnnxGraph& graph, const oi::Model& model, const oi::OnnxFunction* function,
              Report& report) {
  for (const oi::OnnxTensor& tensor : graph.initializers) AddStoredTensor(tensor, report.stored);
  for (const oi::OnnxNode& node : graph.nodes) {
    report.nodes.push_back(MakeOrigin(node, GetNodeOpset(model, node, function)));
  }
  for (const oi::OnnxNode& node : graph.nodes) {
    for (const oi::OnnxAttribute& attribute : node.attributes) {
      for (const auto& subgraph : attribute.graphs) AddNodes(*subgraph, model, function, report);
    }
  }
}

void AddFile(const oi::Model& model, Report& report) {
  const oi::OnnxGraph& graph = model.graph;
  report.producer = model.producer;
  report.opsets = model.opsets;
  for (const auto* input : GetRequiredInputs(model))
    report.inputs.push_back({input->name, input->type});
  for (const auto& [name, type] : graph.outputs) report.outputs.push_back({name, type});
  report.main_graph_node_count = graph.nodes.size();
  AddNodes(graph, model, nullptr, report);
  for (const auto& function : model.functions) AddNodes(function.body, model, &function, report);
}

void AddFile(const oi::ExpressionModule& module, Report& report) {
  report.producer = "onnx-import (a manifest)";
  report.nodes = module.origins;
  report.main_graph_node_count = report.nodes.size();
  for (const oi::ExpressionModule::Constant& constant : module.constants) {
    const auto cells = static_cast<double>(constant.value.cells.size());
    report.stored.parameters += cells;
    report.stored.bytes += cells * static_cast<double>(GetCellBytes(constant.value.cells.cell()));
  }
}

Report::Port MakeReportPort(const oi::Port& port, const Report& report) {
  const auto variable = report.variables.find(port.name);
  const bool declared = variable != report.variables.end() &&
                        variable->second.declared.kind != oi::OnnxType::Kind::kUnknown;
  return {port.name,
          declared ? variable->second.declared : MakeOnnxTensorType(port.element, port.shape)};
}

// Replaces the file's ports, since the options can select different ones.
void AddPorts(const oi::ExpressionModule& module, Report& report) {
  report.inputs.clear();
  for (const oi::ExpressionModule::Input& input : module.inputs) {
    if (input.column.value_or(0) > 0) {
      report.inputs.back().feature += ", " + input.feature;
      continue;
    }
    Report::Port& port = report.inputs.emplace_back(MakeReportPort(input.port, report));
    port.feature = input.feature;
    if (!port.feature.empty()) port.vespa_type = ToString(input.type);
  }
  std::map<std::string_view, const oi::TensorType*> types;
  for (const oi::ExpressionModule::Function& function : module.functions)
    types[function.name] = &function.type;
  report.outputs.clear();
  for (const oi::ExpressionModule::Output& output : module.outputs) {
    Report::Port& port = report.outputs.emplace_back(MakeReportPort(output.port, report));
    port.feature = output.function;
    if (!port.feature.empty()) port.vespa_type = ToString(*types.at(output.function));
  }
}

void AddImport(const StateAccess::FileState& file, const Options& options, Report& report) {
  oi::InferredTypes inferred;
  std::optional<oi::ExpressionModule> module;
  const Status status = CatchExceptions("", [&] {
    oi::Program program = ImportProgram(file, options, &inferred);
    oi::Optimize(program);
    report.costs = EstimateCosts(program);
    if (options.max_dims.empty()) module = oi::EmitModule(program);
  });
  if (!status) report.diagnostics = status.error().diagnostics();
  if (file.onnx() != nullptr) report.variables = CollectVariables(file.onnx()->graph, inferred);
  if (module) AddPorts(*module, report);
}

}  // namespace

Result<Inspection> ModelFile::Inspect(const Options& options) const {
  return CatchExceptions(state_->error_context, [&] {
    Report report;
    std::visit([&](const auto& content) { AddFile(content, report); }, state_->content);
    AddImport(*state_, options, report);
    return Inspection{FormatTextReport(report), FormatJsonReport(report), report.diagnostics};
  });
}

}  // namespace onnx_import
