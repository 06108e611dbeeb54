// Kernels that attention and MaxSim apply to a block of logits while it is in the L1 cache.
#pragma once

#include <cstdint>
#include <span>

#include "engine/simd.h"

namespace oi {

enum class MaskKind : uint8_t {
  kAdd,
  kMultiply,
  kKeep,  // A logit becomes `fill` where the mask is 0.
  kDrop,  // A logit becomes `fill` where the mask is not 0.
};

struct LogitMask {
  MaskKind kind = MaskKind::kAdd;
  float fill = 0;
  const float* data = nullptr;
  int64_t row_stride = 0;

  // Returns whether a mask value of `value` replaces its logit by `fill`.
  bool IsMasked(float value) const {
    return kind == (value == 0 ? MaskKind::kKeep : MaskKind::kDrop);
  }
};

// Each logit is multiplied by `scale`, and then `masks` are applied in order.
struct LogitBlock {
  float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;  // A multiple of the lane count.
  float scale = 1;
  std::span<const LogitMask> masks;
};

struct LogitKernels {
  static constexpr int64_t kMaxRows = 48;

  // Replaces each row by its softmax. A mask has one value per column. A softmax that contains NaN
  // is NaN in the whole row; `nan_to_zero` replaces such a row by zeros.
  void (*softmax)(const LogitBlock&, bool nan_to_zero);

  // Sets maxima[j] to the maximum of itself and column j. Each logit is divided by `divisor` after
  // it is scaled. `maxima` is padded to full vectors. A mask has one value per row.
  void (*update_column_maxima)(const LogitBlock&, float divisor, bool propagate_nan, float* maxima);

  static LogitKernels Select(SimdTarget simd);
};

}  // namespace oi
