// GEMM on integers. Each int32 lane of an operand packs consecutive values along k. The sums are
// exact, so they do not depend on the SIMD target, the tile or the format.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/math.h"
#include "engine/kernels/gemm.h"

namespace oi {

enum class IntegerFormat : uint8_t {
  kInt16,  // Two int16 values per lane.
  kUint8,  // Four per lane: uint8 in the rows, int8 in the weights.
};

// A quantized row starts with this header, and its values start at lane kRowHeaderLanes.
struct QuantizedRowHeader {
  int32_t offset = 0;  // The row's term in the correction of the sums. It depends on the format.
  float scale = 1;
};
inline constexpr int64_t kRowHeaderLanes = 16;

// Returns the number of lanes that a quantized row of `k` values occupies. It is an odd number of
// cache lines, so that consecutive rows map to different cache sets.
constexpr int64_t ComputeQuantizedRowStride(IntegerFormat format, int64_t k) {
  return ((1 + CeilDiv(k, format == IntegerFormat::kInt16 ? 32 : 64)) | 1) * kRowHeaderLanes;
}

// Rows of `k` contiguous floats, and their destination.
struct QuantizeParams {
  int64_t rows = 0;
  int64_t k = 0;
  const float* x = nullptr;
  int64_t x_row_stride = 0;
  int32_t* output = nullptr;
  int64_t output_row_stride = 0;
};

// (clamp(round(x / divisor) + shift, low, high) - zero_point) * scale, where NaN clamps to `low`.
// `low`, `high` and `zero_point` span at most 256 integers.
struct AffineQuantization {
  float divisor = 1;
  float shift = 0;
  float low = 0;
  float high = 0;
  float zero_point = 0;
  float scale = 1;
};

// A row-major matrix of `k` rows. Exactly one of the pointers is set.
struct WeightMatrix {
  int64_t k = 0;
  int64_t columns = 0;
  const int8_t* int8_cells = nullptr;
  const float* float_cells = nullptr;
};

// The packed B operand. Its columns are padded to full panels.
struct IntegerWeights {
  IntegerFormat format = IntegerFormat::kInt16;
  int64_t k_lanes = 0;
  std::shared_ptr<const int32_t> panels;
  std::vector<int32_t> column_offsets;  // Each column's term in the correction of the sums.
  std::vector<float> column_scales;     // Set only if float weights were rounded.

  // Weights that could overflow the format's arithmetic are clipped in `panels`, and the remainders
  // are stored as further steps along k. Each has its first lane index, followed by its weights.
  std::vector<std::vector<int32_t>> remainders;  // One list per panel.
};

// c[i, j] = epilogue(scale[i] * column_scales[j] * sum over l of a[i, l] * b[l, j])
struct QuantizedGemmParams {
  int64_t rows = 0;
  int64_t columns = 0;
  const int32_t* a = nullptr;  // Quantized rows in the format of `b`.
  int64_t a_row_stride = 0;
  const IntegerWeights* b = nullptr;
  int64_t first_column = 0;              // In `b`. A multiple of the panel width.
  const float* column_scales = nullptr;  // Indexed like the padded columns of `b`.
  float* c = nullptr;
  int64_t c_row_stride = 0;
  GemmEpilogue<float> epilogue;
};

struct QuantizedGemmKernels {
  // The longest reduction for which no sum overflows int32.
  static constexpr int64_t kMaxK = 32768;

  int64_t panel_width;

  // Packs integers in [-255, 255], in the fastest format that is exact for them.
  IntegerWeights (*pack_integers)(const WeightMatrix& weights);
  void (*quantize_affine)(IntegerFormat, const QuantizeParams&, const AffineQuantization&);

  // These round floats to kInt16, with one scale per column or row. `round_weights` returns nullopt
  // if a weight is not finite. A row that contains NaN or infinity gets the scale NaN.
  std::optional<IntegerWeights> (*round_weights)(const WeightMatrix& weights);
  void (*round_rows)(const QuantizeParams&);

  void (*gemm)(const QuantizedGemmParams&);

  // Returns nullopt for the baseline target, where integer GEMM is no faster than float GEMM.
  static std::optional<QuantizedGemmKernels> Select(SimdTarget simd);
};

}  // namespace oi
