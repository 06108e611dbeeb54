// GEMV: one float row times packed weights, which is a dense layer for a single document. Each
// weight is read once, so it is bound by cache bandwidth and sensitive to any overhead. Its results
// are bit-identical to those of GemmKernels::gemm.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/kernels/gemm_epilogue.h"
#include "engine/simd.h"

namespace oi {

class Gemv {
 public:
  struct Params {
    const float* panels = nullptr;
    int64_t k = 0;
    int64_t columns = 0;
    Activation activation;
    // Whether to skip zero inputs and their weights. Requires all weights to be finite.
    bool skip_zeros = false;
    // Whether to prefetch the weights, which pays off if they do not stay in the L2 cache.
    bool prefetch_weights = false;
  };

  // A range of columns and a range of k.
  struct Block;
  struct Input {
    const float* values;
    const int32_t* nonzero_indexes;  // Set only if zeros are skipped.
    int64_t nonzero_count;
  };
  using Kernel = void (*)(const Block& block, const Input& input, const float* first_addend,
                          const float* second_addend, float* result);
  struct Block {
    Kernel kernel;
    const float* weights;
    int64_t panel_stride;
    int64_t k_offset;
    int64_t k;
    int64_t column;
    int64_t tail_lanes;
    bool is_last_k_block;
    bool relu;
  };

  // In rows of weights. It is also at least the lane count of any vector.
  static constexpr int64_t kMaxPrefetchDistance = 16;

  // Writes the indexes of the nonzero `values`, and returns their number.
  using NonzeroFinder = int64_t (*)(const float* values, int64_t count, int32_t* nonzero_indexes);

  Gemv(SimdTarget simd, const Params& params);

  // Either addend may be null.
  void Run(const float* row, const float* first_addend, const float* second_addend,
           float* result) const;

 private:
  Activation activation_;
  int64_t columns_;
  std::vector<Block> blocks_;
  NonzeroFinder find_nonzeros_ = nullptr;
};

}  // namespace oi
