// Divides the results of a GEMM among threads. No reduction is split, and the kernels compute each
// result in the same way in every block, so the partition does not affect the results.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "engine/steps/matmul/gemm_loops.h"

namespace oi {

// The part of a result that one kernel call computes.
struct GemmBlock {
  GemmOffsets offsets;  // Of its first row, at column 0.
  int64_t rows;
  int64_t first_column;  // A multiple of the panel width.
  int64_t columns;
  int worker;
};

struct GemmRowShape {
  int64_t columns = 1;
  int64_t panel_width = 1;
  int64_t flops_per_cell = 0;
};

// Requires `frame.pool`.
void RunGemmBlocksInParallel(const GemmLoopNest& nest, const GemmRowShape& shape,
                             const Frame& frame, absl::FunctionRef<void(const GemmBlock&)> compute);

// Calls `compute(block)`, possibly concurrently, for blocks that cover all rows of `nest`.
template <typename Compute>
void ForEachGemmBlock(const GemmLoopNest& nest, const GemmRowShape& shape, const Frame& frame,
                      const Compute& compute) {
  if (frame.pool != nullptr) return RunGemmBlocksInParallel(nest, shape, frame, compute);
  const int64_t rows = nest.rows.GetTripCount(frame);
  ForEachIteration(nest.outer, frame, GemmOffsets{}, [&](const GemmOffsets& offsets) {
    compute(GemmBlock{offsets, rows, 0, shape.columns, 0});
  });
}

}  // namespace oi
