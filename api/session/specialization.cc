#include "api/session/specialization.h"

#include <algorithm>
#include <cstring>

#include "api/output_aliases.h"
#include "api/tensors/tensors.h"

namespace onnx_import {
namespace {

constexpr int64_t kMaxBatchRows = int64_t{1} << 29;

// The importer gives each document its own scale, where ONNX takes one from the whole batch.
bool QuantizesDynamically(const oi::Origin& origin) {
  return origin.op == "DynamicQuantizeLinear" || origin.op == "DynamicQuantizeMatMul" ||
         origin.op == "DynamicQuantizeLSTM";
}

// Whether scoring the rows of a batch as documents gives ONNX's outputs for that batch. The
// importer has proved that the rows do not depend on each other.
bool CanSplitBatch(const oi::Program& program) {
  const auto has_rows_as_documents = [](const oi::Program::Input& input) {
    return input.port.is_internal() || input.port.batched != input.binding.IsPerQuery();
  };
  const auto has_rows = [](const oi::Program::Output& output) {
    return output.port.is_size || output.port.batched;
  };
  return std::ranges::all_of(program.inputs, has_rows_as_documents) &&
         std::ranges::all_of(program.outputs, has_rows) &&
         std::ranges::none_of(program.origins, QuantizesDynamically);
}

bool HasSizeChecks(const oi::Program& program) {
  std::vector<bool> reads_elements(program.graph.size());
  for (const oi::Program::Input& input : program.inputs) {
    if (input.node != oi::kNoNode) reads_elements[input.node] = !input.port.is_size;
  }
  for (oi::NodeId id = 0; id < program.graph.size(); ++id) {
    for (const oi::Operand& operand : program.graph[id].operands) {
      if (reads_elements[operand.node]) reads_elements[id] = true;
    }
  }
  return std::ranges::any_of(
      program.checks, [&](const oi::Program::Check& check) { return !reads_elements[check.node]; });
}

oi::ImportOptions ApplyCandidate(oi::ImportOptions options, const Candidate& candidate,
                                 const Tensors& samples) {
  options.dims.insert_range(candidate.dims);
  options.max_dims = candidate.max_dims;
  options.allow_derived_inputs = true;
  options.flatten_containers = false;  // A session has exactly the declared inputs and outputs.
  for (const auto& [input, shape] : candidate.shapes) options.shapes[input] = shape;
  for (const std::string& input : candidate.query_inputs) {
    options.bindings.push_back({input, {std::format("query(q{})", options.bindings.size())}});
  }
  for (const auto& [input, tensor] : samples) options.samples[input] = ToOnnx(tensor);
  return options;
}

}  // namespace

Specialization::Specialization(const SessionSource& source, Candidate candidate,
                               const Tensors& samples)
    : candidate_(std::move(candidate)) {
  const StateAccess::FileState& file = StateAccess::GetState(source.file);
  oi::Program program =
      oi::Import(*file.onnx(), ApplyCandidate(source.import_options, candidate_, samples));
  RenameOutputs(source.output_aliases, program);
  AddInputRules(source.declarations, program, samples);
  has_size_checks_ = !candidate_.max_dims.empty() && HasSizeChecks(program);
  model_ = MakeModel({std::move(program)}, file.error_context, source.options, file.cache);
  scorer_bytes_ = StateAccess::GetState(*model_).GetPlan().scorer_bytes();
}

void Specialization::AddInputRules(const InputDeclarations& declarations,
                                   const oi::Program& program, const Tensors& samples) {
  const bool can_split_batch = CanSplitBatch(program);
  size_t port_index = 0;  // The program's inputs are a subsequence of the declared ones.
  for (size_t i = 0; i < declarations.inputs.size(); ++i) {
    const TensorInfo& info = declarations.inputs[i];
    InputRule& rule = inputs_.emplace_back(info.type);
    if (port_index == program.inputs.size() || program.inputs[port_index].port.is_internal() ||
        program.inputs[port_index].port.name != info.name) {
      has_constant_inputs_ = true;
      for (const int64_t size : rule.constant.emplace(samples.at(info.name)).shape()) {
        rule.axes.push_back({size, size});
      }
      continue;
    }
    const auto& [port, binding, node] = program.inputs[port_index];
    rule.port_index = port_index++;
    has_declared_query_ &= binding.IsPerQuery() == info.per_query;
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      AxisRule& axis_rule = rule.axes.emplace_back(port.shape[axis], port.shape[axis]);
      if (!port.size_ports.empty() && port.size_ports[axis] != oi::Port::kStaticSize) {
        axis_rule.min_size = 1;
        axis_rule.variable =
            port.size_ports[axis] - static_cast<int>(declarations.inputs.size()) + 1;
        variable_count_ = std::max<size_t>(variable_count_, axis_rule.variable + 1);
      } else if (axis == 0 && port.batched && can_split_batch) {
        const auto bound = declarations.max_dims.find(declarations.dimensions[i].at(0));
        axis_rule.max_size = bound == declarations.max_dims.end() ? kMaxBatchRows : bound->second;
        axis_rule.variable = kBatchVariable;
      }
    }
  }
}

inline std::optional<size_t> Specialization::MatchShape(const InputRule& rule,
                                                        std::span<const int64_t> shape,
                                                        Variables& variables) {
  if (shape.size() != rule.axes.size()) return std::nullopt;
  size_t element_count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto [min_size, max_size, variable] = rule.axes[axis];
    const int64_t size = shape[axis];
    if (size < min_size || size > max_size) return std::nullopt;
    element_count *= size;
    if (variable == kNoVariable) continue;
    if (variables[variable] != 0 && variables[variable] != size) return std::nullopt;
    variables[variable] = size;
  }
  return element_count;
}

std::optional<size_t> Specialization::MatchBatch(std::span<const TensorView> inputs) const {
  if (inputs.size() != inputs_.size()) return std::nullopt;
  Variables variables(variable_count_, 0);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const InputRule& rule = inputs_[i];
    const Input& elements = inputs[i].elements;
    if (elements.type != rule.type || inputs[i].has_document_shapes ||
        MatchShape(rule, inputs[i].shape, variables) != elements.size) {
      return std::nullopt;
    }
    if (rule.constant && elements.size > 0 &&
        (elements.data == nullptr ||
         std::memcmp(elements.data, rule.constant->elements().data,
                     elements.size * GetElementBytes(rule.type)) != 0)) {
      return std::nullopt;
    }
  }
  return std::max<int64_t>(variables[kBatchVariable], 1);
}

bool Specialization::MatchesDocuments(size_t document_count,
                                      std::span<const TensorView> inputs) const {
  if (!has_declared_query_ || has_constant_inputs_) return false;
  const size_t shape_count =
      std::ranges::any_of(inputs, &TensorView::has_document_shapes) ? document_count : 1;
  Variables variables(variable_count_, 0);
  for (size_t document = 0; document < shape_count; ++document) {
    std::ranges::fill(variables, 0);
    variables[kBatchVariable] = 1;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto shape = GetDocumentShape(inputs[i], document, document_count);
      if (!MatchShape(inputs_[i], shape, variables)) return false;
    }
  }
  return true;
}

}  // namespace onnx_import
