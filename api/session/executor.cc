#include "api/session/executor.h"

#include <algorithm>

namespace onnx_import {

void Executor::Use(std::shared_ptr<const Specialization> specialization) {
  if (specialization == specialization_) return;
  specialization_.reset();  // So that an exception leaves no partial state.
  const Model& model = specialization->model();
  scorer_ = *model.BorrowScorer();
  input_ports_ = model.inputs();
  output_ports_ = model.outputs();
  has_dynamic_outputs_ = std::ranges::any_of(
      output_ports_, [](const Port& port) { return !port.dynamic_axes.empty(); });
  input_sizes_.resize(input_ports_.size());
  output_sizes_.resize(output_ports_.size());
  output_shapes_.resize(output_ports_.size());
  outputs_.clear();
  for (const Port& port : output_ports_) outputs_.emplace_back(port.type, nullptr, 0);
  specialization_ = std::move(specialization);
}

void Executor::Execute(size_t document_count, std::span<const TensorView> inputs,
                       OutputLayout layout, OutputAllocator& allocator) {
  BindInputs(document_count, inputs);
  if (!query_.empty()) scorer_->SetQuery(query_).ThrowIfError();
  if (has_dynamic_outputs_) {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      output_sizes_[i].resize(document_count * output_ports_[i].dynamic_axes.size());
      outputs_[i].axis_sizes = output_sizes_[i];
    }
    scorer_->ComputeOutputSizes(document_count, documents_, outputs_).ThrowIfError();
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const TensorView tensor = DescribeOutput(i, document_count, layout);
    outputs_[i].data = allocator.Allocate(i, tensor);
    outputs_[i].size = tensor.elements.size;
  }
  scorer_->Score(document_count, documents_, outputs_).ThrowIfError();
  allocator.Finish();
}

void Executor::BindInputs(size_t document_count, std::span<const TensorView> inputs) {
  query_.clear();
  documents_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<size_t> port_index = specialization_->GetPortIndex(i);
    if (!port_index) continue;
    const Port& port = input_ports_[*port_index];
    Input& buffer = (port.per_query ? query_ : documents_).emplace_back(inputs[i].elements);
    if (port.dynamic_axes.empty()) continue;
    Shape& sizes = input_sizes_[*port_index];
    sizes.clear();
    for (size_t document = 0; document < (port.per_query ? 1 : document_count); ++document) {
      const std::span<const int64_t> shape = GetDocumentShape(inputs[i], document, document_count);
      for (const size_t axis : port.dynamic_axes) sizes.push_back(shape[axis]);
    }
    buffer.axis_sizes = sizes;
  }
}

TensorView Executor::DescribeOutput(size_t output, size_t document_count, OutputLayout layout) {
  const Port& port = output_ports_[output];
  const bool is_dynamic = !port.dynamic_axes.empty();
  TensorView tensor{{port.type, nullptr, document_count * port.size}, port.shape};
  if (!is_dynamic && (layout == OutputLayout::kDocuments || document_count == 1)) return tensor;

  // The rows of a batch have equal input sizes, and therefore equal output sizes.
  tensor.has_document_shapes = layout == OutputLayout::kDocuments;
  tensor.elements.size = 0;
  Shape& shapes = output_shapes_[output];
  shapes.clear();
  const int64_t* next_size = output_sizes_[output].data();
  for (size_t i = 0; i < (tensor.has_document_shapes ? document_count : 1); ++i) {
    shapes.append_range(port.shape);
    const std::span<int64_t> shape = std::span(shapes).last(port.shape.size());
    for (const size_t axis : port.dynamic_axes) shape[axis] = *next_size++;
    if (!tensor.has_document_shapes) shape[0] *= static_cast<int64_t>(document_count);
    tensor.elements.size += std::ranges::fold_left(shape, size_t{1}, std::multiplies());
  }
  tensor.shape = shapes;
  return tensor;
}

}  // namespace onnx_import
