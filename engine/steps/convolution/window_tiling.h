#pragma once

#include <vector>

#include "engine/steps/convolution/window_pattern.h"
#include "engine/steps/matmul/gemm_loops.h"

namespace oi {

// The tiles that cover the positions of a WindowPattern, in the order of their first positions.
class WindowTiling {
 public:
  // `loops` has one entry per loop axis. Its kA strides are those of the image, and the kB strides
  // of its reduced axes count reduction indexes. `reduction_order` lists those axes, outermost
  // first. `image_offset` is the offset at index 0 of all loops, which may be in the padding.
  WindowTiling(const WindowPattern& pattern, const GemmLoops& loops, const Axes& reduction_order,
               int64_t image_offset);

  // The taps point into this object.
  WindowTiling(const WindowTiling&) = delete;
  WindowTiling& operator=(const WindowTiling&) = delete;
  ~WindowTiling() = default;

  std::span<const WindowTile> tiles() const { return tiles_; }
  const WindowTaps* taps() const { return taps_.data(); }

 private:
  void AddTaps(GemmLoops reduction, int64_t first_index, WindowKind kind);
  void AddTiles(const GemmLoops& positions, const GemmOffsets& first, int max_row_count);

  std::vector<WindowTile> tiles_;
  std::vector<WindowTaps> taps_;
  std::vector<std::vector<KSegment>> segments_;  // Indexed like `taps_`.
};

}  // namespace oi
