// Decodes 4-bit and 8-bit weights to the float panels of the GEMM kernels.
#pragma once

#include <cstdint>

#include "engine/simd.h"

namespace oi {

// Computes (integer - zero_point) * scale. All buffers are aligned, and packed as by PackParams.
struct DecodeParams {
  int64_t columns = 0;

  // A 32-bit word contains consecutive integers along k, lowest bits first.
  const uint32_t* words = nullptr;
  int64_t word_count = 0;  // Per column.
  bool is_signed = false;

  // The words of a block share their parameters. If `zero_points` is null, all use `zero_point`.
  int64_t words_per_block = 0;
  const float* scales = nullptr;
  const float* zero_points = nullptr;
  float zero_point = 0;

  float* panels = nullptr;  // Receives one row for each integer of a column's words.
};

using DecodeKernel = void (*)(const DecodeParams& params);

DecodeKernel SelectDecodeKernel(SimdTarget simd, int bits);

}  // namespace oi
