// The documents that both engines score.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "onnx_import/model.h"

namespace bench {

// Returns a buffer aligned to a cache line, as a serving node's would be.
std::shared_ptr<std::byte> AllocateBuffer(size_t bytes);

size_t GetRowBytes(const onnx_import::Port& port);

class Workload {
 public:
  static constexpr size_t kMaxBatchSize = 100;

  // The documents are the rows of `samples` if `synthetic_document_count` is 0, and otherwise that
  // many interpolations of them. Every document has the query inputs of row 0.
  Workload(std::span<const onnx_import::Port> ports, onnx_import::Tensors samples,
           size_t synthetic_document_count);

  // Returns the number of calls of `batch_size` documents that cover every document.
  size_t CountCalls(size_t batch_size) const {
    return (document_count_ + batch_size - 1) / batch_size;
  }

  // Returns at least kMaxBatchSize consecutive rows of an input, starting at `first_document` and
  // wrapping around after the last document.
  std::byte* GetRows(size_t input_index, size_t first_document) const {
    return input_buffers_[input_index].get() +
           first_document % document_count_ * GetRowBytes(ports_[input_index]);
  }

  // Returns a tensor for each input, with one row per document.
  std::vector<onnx_import::Tensor> CopyDocuments() const;

  std::span<const onnx_import::Port> ports() const { return ports_; }

 private:
  std::vector<onnx_import::Port> ports_;
  onnx_import::Tensors samples_;  // Owns the characters of string elements.
  size_t document_count_;
  std::vector<std::shared_ptr<std::byte>> input_buffers_;
};

}  // namespace bench
