#include "engine/steps/matmul/gemm_partition.h"

#include <algorithm>
#include <ranges>

#include "base/math.h"
#include "engine/thread_pool.h"

namespace oi {
namespace {

// Each range of rows reads all weights, which takes a noticeable time for fewer rows.
constexpr int64_t kMinRowsPerThread = 32;

// A range of rows is a multiple of this, so that it consists of efficient tiles.
constexpr int64_t kRowRangeAlignment = 4;

// Rows are preferred to columns, since a thread then reads the rows that it wrote in the last step.
int64_t ChooseRowRangeSize(int64_t rows, int64_t panel_count, int64_t thread_count) {
  int64_t range_count = std::clamp<int64_t>(rows / kMinRowsPerThread, 1, thread_count);
  if (range_count * panel_count < 2 * thread_count) range_count = 2 * thread_count;
  return RoundUp(CeilDiv(rows, range_count), kRowRangeAlignment);
}

GemmOffsets ComputeOuterOffsets(const GemmLoops& loops, const Frame& frame, int64_t iteration) {
  GemmOffsets offsets{};
  for (const GemmLoop& loop : std::views::reverse(loops)) {
    const int64_t trip_count = loop.GetTripCount(frame);
    loop.Advance(offsets, iteration % trip_count);
    iteration /= trip_count;
  }
  return offsets;
}

}  // namespace

void RunGemmBlocksInParallel(const GemmLoopNest& nest, const GemmRowShape& shape,
                             const Frame& frame,
                             absl::FunctionRef<void(const GemmBlock&)> compute) {
  int64_t iteration_count = 1;
  for (const GemmLoop& loop : nest.outer) iteration_count *= loop.GetTripCount(frame);
  const int64_t rows = nest.rows.GetTripCount(frame);
  if (iteration_count == 0 || rows == 0) return;
  const int64_t thread_count = frame.pool->thread_count();
  const int64_t panel_count = CeilDiv(shape.columns, shape.panel_width);
  const int64_t range_size =
      iteration_count >= thread_count ? rows : ChooseRowRangeSize(rows, panel_count, thread_count);
  const int64_t range_count = CeilDiv(rows, range_size);
  const double flops = static_cast<double>(iteration_count * rows * shape.columns) *
                       static_cast<double>(shape.flops_per_cell);

  // The work items are the panels of each range of rows of each iteration.
  ParallelFor(frame.pool, iteration_count * range_count * panel_count, flops,
              [&](int64_t begin, int64_t end, int worker) {
                while (begin < end) {
                  const int64_t range = begin / panel_count;
                  const int64_t panel = begin % panel_count;
                  const int64_t panels = std::min(end - begin, panel_count - panel);
                  const int64_t row = range % range_count * range_size;
                  const int64_t column = panel * shape.panel_width;
                  GemmOffsets offsets = ComputeOuterOffsets(nest.outer, frame, range / range_count);
                  nest.rows.Advance(offsets, row);
                  compute({offsets, std::min(range_size, rows - row), column,
                           std::min(panels * shape.panel_width, shape.columns - column), worker});
                  begin += panels;
                }
              });
}

}  // namespace oi
