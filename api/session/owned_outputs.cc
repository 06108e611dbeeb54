#include "api/session/owned_outputs.h"

#include "api/tensors/tensors.h"

namespace onnx_import {

void* OwnedOutputs::Allocate(size_t output_index, const TensorView& tensor) {
  Pending& output = pending_[output_index];
  output = {tensor.elements.type, tensor.elements.size,
            AllocateElements(tensor.elements.type, tensor.elements.size),
            Shape(tensor.shape.begin(), tensor.shape.end()), tensor.has_document_shapes};
  return output.elements.get();
}

void OwnedOutputs::Finish() {
  tensors_.reserve(pending_.size());
  for (const Pending& output : pending_) {
    const bool is_one_tensor =
        !output.has_document_shapes && oi::CountCells(output.shape) == output.size;
    tensors_.push_back(AdoptElements(
        infos_[tensors_.size()].name, output.type,
        is_one_tensor ? output.shape : Shape{static_cast<int64_t>(output.size)}, output.elements));
  }
}

TensorView OwnedOutputs::GetView(size_t output_index) const {
  const Pending& output = pending_[output_index];
  return {tensors_[output_index].elements(), output.shape, output.has_document_shapes};
}

}  // namespace onnx_import
