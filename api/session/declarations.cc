#include "api/session/declarations.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "api/exceptions.h"
#include "api/inspection/variables.h"
#include "api/internal_state.h"
#include "api/size_ports.h"
#include "base/strings.h"
#include "importer/input_shapes.h"

namespace onnx_import {
namespace {

using TypeKind = oi::OnnxType::Kind;

TensorInfo MakeTensorInfo(const std::string& name, const oi::OnnxType& type) {
  if (type.kind == TypeKind::kOptional) return MakeTensorInfo(name, type.contained_types.at(0));
  TensorInfo info{.name = name, .type = static_cast<ElementType>(type.element)};
  if (type.kind != TypeKind::kTensor || !type.shape) return info;
  info.shape.emplace();
  for (const auto& [size, dimension] : *type.shape) {
    info.shape->push_back(size.value_or(TensorInfo::kDynamic));
    info.dim_names.push_back(dimension);
  }
  return info;
}

std::string FormatDeclaredShape(const TensorInfo& info) {
  std::vector<std::string> sizes;
  for (size_t axis = 0; axis < info.dim_names.size(); ++axis) {
    const int64_t size = info.shape.value()[axis];
    const std::string& name = info.dim_names[axis];
    sizes.push_back(size != TensorInfo::kDynamic ? std::to_string(size)
                    : name.empty()               ? "?"
                                                 : oi::Printable(name));
  }
  return "[" + absl::StrJoin(sizes, ",") + "]";
}

// Returns the element count of `shape`, or SIZE_MAX if it overflows.
size_t ValidateShape(const InputDeclarations& declarations, size_t input,
                     std::span<const int64_t> shape) {
  const TensorInfo& info = declarations.inputs[input];
  const auto is_valid_size = [](int64_t actual, int64_t declared) {
    return declared == TensorInfo::kDynamic || actual == declared;
  };
  if (info.shape && !std::ranges::equal(shape, *info.shape, is_valid_size)) {
    oi::ThrowInvalidInput("expected the shape {}, got {}", FormatDeclaredShape(info),
                          ToString(Shape(shape.begin(), shape.end())));
  }
  size_t element_count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) oi::ThrowInvalidInput("axis {} has the size {}", axis, shape[axis]);
    if (__builtin_mul_overflow(element_count, shape[axis], &element_count)) return SIZE_MAX;
    if (!info.shape) continue;
    const auto bound = declarations.max_dims.find(declarations.dimensions[input][axis]);
    if (bound != declarations.max_dims.end() && shape[axis] > bound->second) {
      throw MakeSizeBoundError(bound->first, shape[axis], bound->second);
    }
  }
  return element_count;
}

void ValidateElements(const TensorInfo& info, const Input& elements, size_t expected_count) {
  if (elements.type != info.type) {
    oi::ThrowInvalidInput("expected {} elements, got {}", ToString(info.type),
                          ToString(elements.type));
  }
  if (elements.size != expected_count) {
    oi::ThrowInvalidInput("the shape requires {} elements, got {}",
                          expected_count == SIZE_MAX ? "too many" : std::to_string(expected_count),
                          elements.size);
  }
  if (elements.data == nullptr && elements.size > 0) oi::ThrowInvalidInput("the buffer is null");
}

void ValidateInput(const InputDeclarations& declarations, size_t input, const TensorView& tensor,
                   std::optional<size_t> document_count) {
  const TensorInfo& info = declarations.inputs[input];
  const bool has_documents = document_count && !info.per_query;
  const size_t count = has_documents ? *document_count : 1;
  if (tensor.has_document_shapes && !has_documents) {
    oi::ThrowInvalidInput("has_document_shapes is set, but the input is a single tensor");
  }
  if (tensor.has_document_shapes && count > 0 && tensor.shape.size() % count != 0) {
    oi::ThrowInvalidInput("expected {} shapes of equal rank, got {} sizes", count,
                          tensor.shape.size());
  }
  size_t element_count = 0;
  bool overflows = false;
  if (!tensor.has_document_shapes) {
    overflows = __builtin_mul_overflow(ValidateShape(declarations, input, tensor.shape), count,
                                       &element_count);
  }
  for (size_t document = 0; tensor.has_document_shapes && document < count; ++document) {
    try {
      overflows |= __builtin_add_overflow(
          ValidateShape(declarations, input, GetDocumentShape(tensor, document, count)),
          element_count, &element_count);
    } catch (const oi::Error& error) {
      throw error.AddContext(oi::ContextKind::kDocument, std::to_string(document));
    }
  }
  ValidateElements(info, tensor.elements, overflows ? SIZE_MAX : element_count);
}

}  // namespace

InputDeclarations DeclareInputs(const oi::Model& model, const oi::ImportOptions& options) {
  // Rejects the options that name no input or dimension of the model.
  const oi::InputShapeResolver resolver(model, options);
  std::vector<std::string> names;
  for (const oi::OnnxValueInfo& input : model.graph.inputs) names.push_back(input.name);
  const auto bindings = oi::MatchBindings(options.bindings, names);

  InputDeclarations declarations{.max_dims = options.max_dims};
  for (const oi::OnnxValueInfo* input : GetRequiredInputs(model)) {
    if (options.constants.contains(input->name)) continue;
    TensorInfo& info = declarations.inputs.emplace_back(MakeTensorInfo(input->name, input->type));
    const std::optional<oi::Binding>& binding = bindings[input - model.graph.inputs.data()];
    info.per_query = binding && binding->IsPerQuery();
    if (const auto shape = options.shapes.find(info.name); shape != options.shapes.end()) {
      info.shape = shape->second.ToVector();
      info.dim_names.resize(shape->second.size());
    }
    std::vector<std::string>& dimensions =
        declarations.dimensions.emplace_back(info.dim_names.size());
    for (size_t axis = 0; info.shape && axis < dimensions.size(); ++axis) {
      int64_t& size = (*info.shape)[axis];
      if (size != TensorInfo::kDynamic) continue;
      const std::string name = oi::GetDynamicDimensionName(info.name, info.dim_names[axis], axis);
      if (options.dims.contains(name)) {
        size = options.dims.at(name);
      } else {
        dimensions[axis] = name;
      }
    }
  }
  return declarations;
}

std::vector<TensorInfo> DeclareOutputs(const oi::Model& model, const oi::ImportOptions& options,
                                       std::span<const Port> ports) {
  std::vector<std::string> names = options.outputs;
  for (size_t i = 0; options.outputs.empty() && i < model.graph.outputs.size(); ++i) {
    names.push_back(model.graph.outputs[i].name);
  }
  Variables variables = CollectVariables(model.graph, {});
  std::vector<TensorInfo> outputs;
  for (size_t i = 0; i < names.size(); ++i) {
    const oi::OnnxType& type = variables[names[i]].declared;
    TensorInfo& info = outputs.emplace_back(MakeTensorInfo(names[i], type));
    if (ports.empty()) continue;
    info.type = ports[i].type;
    info.labels = ports[i].labels;
    if (type.kind == TypeKind::kSequence && !info.labels.empty()) {
      info.label_type = static_cast<ElementType>(type.contained_types.at(0).element);
    }
  }
  return outputs;
}

void ValidateInputs(const InputDeclarations& declarations, std::span<const TensorView> inputs,
                    std::optional<size_t> document_count) {
  if (inputs.size() != declarations.inputs.size()) {
    std::string names;
    for (const TensorInfo& info : declarations.inputs) names += " " + oi::Quoted(info.name);
    oi::ThrowInvalidInput("got {} inputs, expected {}{}{}", inputs.size(),
                          declarations.inputs.size(), names.empty() ? "" : ":", names);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    WithErrorContext(oi::ContextKind::kInput, declarations.inputs[i].name,
                     [&] { ValidateInput(declarations, i, inputs[i], document_count); });
  }
}

}  // namespace onnx_import
