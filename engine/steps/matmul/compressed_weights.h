// The quantised weights of a float GEMM. They stay in the buffer of the model, and each call
// decodes them in chunks that fit in the L2 cache. The results are bit-identical to those with
// decoded weights.
#pragma once

#include <memory>
#include <optional>

#include "engine/kernels/gemm.h"
#include "engine/kernels/weight_decoding.h"
#include "engine/planner/step_builder.h"
#include "engine/steps/matmul/gemm_partition.h"
#include "tensor/quantized_matrix.h"

namespace oi {

// The k x columns weights of a dense layer, as the top left part of a matrix or of its transpose.
struct QuantizedWeights {
  static std::optional<QuantizedWeights> Match(const Array& weights);

  // The number of consecutive indexes along k that share their parameters.
  int64_t GetBlockK() const { return is_transposed ? matrix->block_columns : matrix->block_rows; }

  float GetScale(int64_t k_index, int64_t column) const {
    return is_transposed ? matrix->GetScale(column, k_index) : matrix->GetScale(k_index, column);
  }

  // Returns the weights without their scales.
  Array GetUnscaledWeights() const;

  Array weights;
  const QuantizedMatrix* matrix = nullptr;  // Owned by `weights`.
  bool is_transposed = false;
};

class CompressedOperand {
 public:
  // `weights` has the shape k x columns. Returns nullopt unless they are in a supported format.
  static std::optional<CompressedOperand> Create(const Array& weights, StepBuilder& builder);

  int bits() const { return matrix_.bits; }

  // Computes `block` of the GEMM `params`, whose B operand is ignored.
  void Multiply(GemmParams<float> params, const GemmBlock& block, const Frame& frame) const;

 private:
  CompressedOperand(const QuantizedWeights& source, StepBuilder& builder);

  // Packs the scales or zero points of a chunk.
  void PackParameters(const Array& parameters, int64_t first_column, int64_t columns,
                      float* dst) const;

  QuantizedMatrix matrix_;
  bool is_transposed_;
  std::shared_ptr<const void> words_;  // The integers of each column, in 32-bit words.
  int64_t column_words_ = 0;           // The column stride of `words_`.
  int64_t word_count_;
  int64_t words_per_block_;
  int64_t block_count_;
  GemmKernels<float> kernels_;
  DecodeKernel decode_;
  int64_t chunk_columns_;
  int64_t worker_cells_;  // The size of each worker's part of `scratch_`.
  BufferId scratch_;
};

}  // namespace oi
