#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "onnx_import/session.h"

namespace onnx_import {

// Allocates the outputs of a call on the heap. They remain valid after the call.
class OwnedOutputs : public OutputAllocator {
 public:
  explicit OwnedOutputs(std::span<const TensorInfo> outputs)
      : infos_(outputs), pending_(outputs.size()) {}

  void* Allocate(size_t output_index, const TensorView& tensor) override;
  void Finish() override;

  // The following require a successful call.

  // An output with a shape for each document, or for several documents, has rank 1 here.
  std::vector<Tensor>& tensors() { return tensors_; }

  TensorView GetView(size_t output_index) const;

 private:
  struct Pending {
    ElementType type = ElementType::kFloat;
    size_t size = 0;
    std::shared_ptr<void> elements;
    Shape shape;
    bool has_document_shapes = false;
  };

  std::span<const TensorInfo> infos_;  // Not accessed after Finish().
  std::vector<Pending> pending_;
  std::vector<Tensor> tensors_;
};

}  // namespace onnx_import
