// Attention for a tile of queries, which lie in the vector lanes. The keys are processed in chunks,
// with a running maximum and sum for the softmax, so that the logits stay in the L1 cache.
#pragma once

#include <cstdint>
#include <span>

#include "engine/kernels/attention_logits.h"
#include "engine/simd.h"

namespace oi {

// The mask value of a logit is `data[query * query_stride + key * key_stride]`. If the mask is
// banded, `query_stride` is 0 and `segment * segment_stride` is added instead.
struct TileMask {
  MaskKind kind = MaskKind::kAdd;
  float fill = 0;
  const float* data = nullptr;
  int64_t query_stride = 0;
  int64_t key_stride = 0;

  // Segment i contains the diagonals `key - query` in [diagonals[i], diagonals[i + 1]). A mask that
  // depends only on the key has one segment. Empty unless `query_stride` is 0.
  std::span<const int64_t> diagonals;
  int64_t segment_stride = 0;
};

struct AttentionTile {
  // The queries [first_query, first_query + query_count). The pointers are those of query 0.
  int64_t first_query = 0;
  int64_t query_count = 0;
  const float* queries = nullptr;
  int64_t query_row_stride = 0;
  int64_t query_column_stride = 0;
  float* result = nullptr;
  int64_t result_row_stride = 0;

  // The keys [key_begin, key_end). The rows of `keys` are `head_size` apart, and are followed by
  // kKeyPadding readable rows. Those of `values` are padded to full vectors.
  static constexpr int64_t kKeyPadding = 11;
  int64_t key_begin = 0;
  int64_t key_end = 0;
  const float* keys = nullptr;
  const float* values = nullptr;
  int64_t head_size = 0;
  int64_t value_size = 0;

  float scale = 1;
  std::span<const TileMask> masks;
  bool zero_nan = false;     // Whether a softmax that is NaN is replaced by zeros.
  float* scratch = nullptr;  // Aligned, with count_scratch_cells() cells.
};

// Bounds from which the caller can prove that the keys outside the range have zero weight.
struct AttentionBounds {
  float query_magnitude = 0;  // The largest, after scaling. NaN if a cell is NaN.
  float min_row_maximum = 0;  // The smallest of the queries' largest logits.
};

struct AttentionKernels {
  int64_t lanes;
  int64_t max_query_count;

  AttentionBounds (*attend)(const AttentionTile& tile);
  int64_t (*count_scratch_cells)(int64_t head_size, int64_t value_size);

  // Copies a strided matrix to rows that are `dst_row_stride` apart, and may overwrite one vector
  // after each row with zeros. Returns the largest magnitude, or NaN if a cell is NaN.
  float (*copy_rows)(const float* src, int64_t row_stride, int64_t column_stride, int64_t rows,
                     int64_t columns, float* dst, int64_t dst_row_stride);

  static AttentionKernels Select(SimdTarget simd);
};

}  // namespace oi
