// Computes a derived input of a Program from the caller's elements of other inputs.
//
// A cell of the IR is a double, so it has neither the characters of a string nor all bits of a
// 64-bit integer. An operation that needs those runs on the caller's buffers before the graph does,
// and its result enters the graph as one more input. Only the engine supports such a program.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tensor/cell_type.h"

namespace oi {

class InputTransform {
 public:
  enum class Status : uint8_t { kOk, kInexactInteger, kInvalidUtf8 };

  // A PortReader calls `visit` for each run of `count` contiguous elements that the current
  // document has in input `port`. `cell` is the run's row-major offset in the port's shape.
  using RunVisitor = absl::FunctionRef<void(const void* elements, int64_t cell, int64_t count)>;
  using PortReader = absl::FunctionRef<void(int port, RunVisitor visit)>;

  virtual ~InputTransform() = default;

  // Writes the row-major cells of one document, even if it fails. Thread-safe. It allocates only to
  // grow buffers that the calling thread keeps.
  virtual Status Apply(PortReader read, CellType cell, void* cells) const = 0;
};

}  // namespace oi
