#pragma once

#include <memory>
#include <span>
#include <vector>

#include "api/session/specialization.h"

namespace onnx_import {

// One thread's state for the calls of a session: a scorer, and the lists of its buffers. A call
// allocates only where it needs a longer list than all earlier ones.
class Executor {
 public:
  // Null before the first call of Use().
  const Specialization* specialization() const { return specialization_.get(); }

  void Use(std::shared_ptr<const Specialization> specialization);

  enum class OutputLayout : uint8_t { kBatch, kDocuments };

  // Requires that specialization() matches `inputs`. Throws on failure.
  void Execute(size_t document_count, std::span<const TensorView> inputs, OutputLayout layout,
               OutputAllocator& allocator);

 private:
  void BindInputs(size_t document_count, std::span<const TensorView> inputs);

  // Returns the shape and the element count of an output.
  TensorView DescribeOutput(size_t output, size_t document_count, OutputLayout layout);

  std::shared_ptr<const Specialization> specialization_;
  BorrowedScorer scorer_;
  std::span<const Port> input_ports_;
  std::span<const Port> output_ports_;
  bool has_dynamic_outputs_ = false;

  std::vector<Input> query_;
  std::vector<Input> documents_;
  std::vector<Output> outputs_;
  std::vector<Shape> input_sizes_;   // By port: the storage of Buffer::axis_sizes.
  std::vector<Shape> output_sizes_;  // The same.
  std::vector<Shape> output_shapes_;
};

}  // namespace onnx_import
