// Matches a contraction with constant weights, a sum or a maximum over sliding windows: a strided
// view of an image, which concatenations may have padded with the reduction's identity.
//
// The dimensions of the result are an optional group axis, then positions, then the channel axis.
#pragma once

#include <optional>
#include <vector>

#include "engine/kernels/convolution.h"
#include "engine/simd.h"
#include "expression/builder.h"

namespace oi {

// Consecutive positions along one axis, whose windows have the same taps inside the image.
struct PositionRun {
  int64_t first_position = 0;
  int64_t position_count = 1;
  int64_t first_tap = 0;
  int64_t tap_count = 1;
};

// An axis of the image along which some windows extend into the padding.
struct PaddedAxis {
  std::optional<int> position_axis;  // Absent if there is one position.
  std::optional<int> tap_axis;       // Absent if there is one tap.
  std::vector<PositionRun> runs;
};

struct WindowPattern {
  WindowKind kind = WindowKind::kDense;
  NodeId reduction = kNoNode;
  NodeId image = kNoNode;
  // For each dimension of `image`, its index as a function of the reduction's loop axes. It is out
  // of bounds in the padding.
  std::vector<AffineIndex> indexes;
  std::vector<PaddedAxis> padded_axes;
  std::optional<Operand> weights;
  bool has_groups = false;
  std::vector<NodeId> intermediates;  // The view and the concatenations.
};

std::optional<WindowPattern> MatchWindows(const Graph& graph, NodeId id, SimdTarget simd);

}  // namespace oi
