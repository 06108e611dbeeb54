// The loops around a GEMM kernel, each with a stride per buffer.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include "engine/planner/step_builder.h"
#include "tensor/loop_nest.h"

namespace oi {

// The buffers of a GEMM: two operands, the result, and the addends. Attention needs the most.
enum GemmBuffer : uint8_t { kA, kB, kC, kFirstAddend, kMaxGemmBuffers = 6 };
using GemmOffsets = std::array<int64_t, kMaxGemmBuffers>;

// A loop whose trip count is static, scaled by the document count, or given by an extent.
struct GemmLoop : BasicLoop<GemmOffsets> {
  GemmLoop() = default;
  explicit GemmLoop(int64_t size, const GemmOffsets& buffer_strides = {}, bool per_document = false)
      : BasicLoop{{size, per_document}, buffer_strides} {}

  // The static trip count, per document if `count.scaled`.
  int64_t size() const { return count.factor; }

  int64_t GetTripCount(const Frame& frame) const {
    return extent ? extent->GetLength(frame) : count.Resolve(frame.document_count);
  }
  int64_t GetMaxTripCount(int64_t block_size) const { return count.Resolve(block_size); }

  bool CanMergeWithOuter(const GemmLoop& outer) const {
    return !extent && !outer.extent && BasicLoop::CanMergeWithOuter(outer);
  }

  std::shared_ptr<const Extent> extent;  // If set, the run-time trip count, at most size().
};
using GemmLoops = std::vector<GemmLoop>;

inline GemmLoop MakeDocumentLoop() { return GemmLoop(1, {}, /*per_document=*/true); }

// Sets the strides of `buffer` from `view`. `operand.axes` are indexes into `loops`.
void SetStrides(int buffer, const Operand& operand, const View& view, GemmLoops& loops,
                GemmLoop& documents);

// Applies the extents of the dimensions of `operand` to their loops, for the loops in [first, end).
void ApplyExtent(const Operand& operand, int first, int end, StepBuilder& builder,
                 GemmLoops& loops);

// Applies the extents of the loop axes [first, end) of node `id` to the loops with those indexes.
void ApplyLoopExtents(NodeId id, int first, int end, StepBuilder& builder, GemmLoops& loops);

// Returns `operand` as row-major `cell`s, with its axes in ascending order and `innermost` last.
std::pair<Operand, View> ReadWithInnermostAxis(const Operand& operand, int innermost, CellType cell,
                                               StepBuilder& builder);

// Returns the minimal number of loops that visit the same cells. Unlike MergeLoops(), it also
// merges loops that are not adjacent, which changes the iteration order.
GemmLoops MergeGemmLoops(GemmLoops loops);

// The row loop of a kernel, and the loops around the kernel call.
struct GemmLoopNest {
  GemmLoop rows;
  GemmLoops outer;
};

// Selects as the row loop the longest loop in which all `invariant_buffers` have stride 0.
GemmLoopNest MakeGemmLoopNest(const GemmLoops& loops, int64_t block_size,
                              std::initializer_list<int> invariant_buffers);

}  // namespace oi
