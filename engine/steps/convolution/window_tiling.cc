#include "engine/steps/convolution/window_tiling.h"

#include <algorithm>

#include "base/math.h"

namespace oi {

WindowTiling::WindowTiling(const WindowPattern& pattern, const GemmLoops& loops,
                           const Axes& reduction_order, int64_t image_offset) {
  const int channel_axis = static_cast<int>(loops.size() - reduction_order.size()) - 1;
  const int first_position_axis = pattern.has_groups ? 1 : 0;
  int64_t region_count = 1;
  for (const PaddedAxis& axis : pattern.padded_axes) region_count *= std::ssize(axis.runs);

  // A region combines one run of each padded axis. Its kC offsets count positions.
  for (int64_t region = 0; region < region_count; ++region) {
    GemmLoops region_loops = loops;
    for (int64_t axis = channel_axis, stride = 1; axis-- > first_position_axis;
         stride *= loops[axis].size()) {
      region_loops[axis].strides[kC] = stride;
    }
    GemmOffsets first = {image_offset};
    const auto restrict_loop = [&](std::optional<int> axis, int64_t start, int64_t count) {
      if (!axis) return;
      region_loops[*axis].Advance(first, start);
      region_loops[*axis].count.factor = count;
    };
    for (int64_t remainder = region; const PaddedAxis& axis : pattern.padded_axes) {
      const PositionRun& run = axis.runs[remainder % axis.runs.size()];
      remainder /= std::ssize(axis.runs);
      restrict_loop(axis.position_axis, run.first_position, run.position_count);
      restrict_loop(axis.tap_axis, run.first_tap, run.tap_count);
    }
    AddTiles({region_loops.begin() + first_position_axis, region_loops.begin() + channel_axis},
             first, GetMaxTileRows(pattern.kind));
    GemmLoops reduction;
    for (const int axis : reduction_order) reduction.push_back(region_loops[axis]);
    AddTaps(std::move(reduction), first[kB], pattern.kind);
  }
  std::ranges::sort(tiles_, {}, [](const WindowTile& tile) { return tile.positions[0]; });
}

void WindowTiling::AddTaps(GemmLoops reduction, int64_t first_index, WindowKind kind) {
  GemmLoop k_loop;
  if (kind == WindowKind::kDense) {
    k_loop = reduction.back();
    reduction.pop_back();
    for (; !reduction.empty() && k_loop.CanMergeWithOuter(reduction.back()); reduction.pop_back()) {
      k_loop.MergeWithOuter(reduction.back());
    }
  }
  std::vector<KSegment>& segments = segments_.emplace_back();
  ForEachIteration(
      reduction, Frame{}, GemmOffsets{0, first_index},
      [&](const GemmOffsets& offsets) { segments.push_back({offsets[kA], offsets[kB]}); });
  taps_.push_back({k_loop.size(), segments});
}

// The row counts of the tiles differ by at most 1, since a small tile is latency-bound.
void WindowTiling::AddTiles(const GemmLoops& positions, const GemmOffsets& first,
                            int max_row_count) {
  int64_t remaining_count = 1;
  for (const GemmLoop& loop : positions) remaining_count *= loop.size();
  int row = 0;
  ForEachIteration(positions, Frame{}, first, [&](const GemmOffsets& offsets) {
    if (row == 0) {
      const int64_t row_count = CeilDiv(remaining_count, CeilDiv(remaining_count, max_row_count));
      remaining_count -= row_count;
      tiles_.push_back({.row_count = static_cast<int32_t>(row_count),
                        .taps_index = static_cast<int32_t>(taps_.size())});
    }
    WindowTile& tile = tiles_.back();
    std::ranges::fill(std::span(tile.a_offsets).subspan(row), offsets[kA]);
    std::ranges::fill(std::span(tile.positions).subspan(row), static_cast<int32_t>(offsets[kC]));
    row = (row + 1) % tile.row_count;
  });
}

}  // namespace oi
