// The layout of one document's elements in the caller's buffer of a port.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/step.h"
#include "expression/signature.h"

namespace oi {

// The caller's elements are compact: row-major at the document's run-time sizes. The port's node is
// row-major at the upper bounds. `buffers` is Frame::buffers, in which the size ports of the
// document must already be valid.
class PortLayout {
 public:
  // `first_buffer` is the buffer of the first port in the list that contains `port`.
  PortLayout(const Port& port, BufferId first_buffer);

  bool is_static() const { return axes_.empty(); }

  int64_t CountElements(std::byte* const* buffers) const;

  // Calls `visit(element, cell, count)` for each run of `count` elements that is contiguous in both
  // layouts, with its offsets in the caller's buffer and in the node.
  using RunVisitor = absl::FunctionRef<void(int64_t element, int64_t cell, int64_t count)>;
  void ForEachRun(std::byte* const* buffers, RunVisitor visit) const;

 private:
  static constexpr BufferId kNoBuffer = -1;

  struct Axis {
    int64_t max_size = 1;
    int64_t stride = 0;  // In the node.
    BufferId size_buffer = kNoBuffer;

    int64_t GetSize(std::byte* const* buffers) const;
  };

  std::vector<Axis> axes_;   // Up to the last axis with a run-time size.
  int64_t inner_cells_ = 1;  // The product of the sizes of the remaining axes.
};

}  // namespace oi
