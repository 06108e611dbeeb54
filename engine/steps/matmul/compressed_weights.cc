#include "engine/steps/matmul/compressed_weights.h"

#include <algorithm>
#include <utility>

#include "base/math.h"

namespace oi {
namespace {

constexpr int64_t kDecodedChunkBytes = 128 << 10;

// Returns the integers of `source`, with `column_words` 32-bit words for each column.
std::shared_ptr<const void> CopyIntoColumnWords(const QuantizedWeights& source,
                                                int64_t column_words) {
  const int bits = source.matrix->bits;
  const int64_t k = source.weights.shape()[0];
  const int64_t columns = source.weights.shape()[1];
  const int64_t k_stride = source.weights.strides()[0] * bits;
  const int64_t column_stride = source.weights.strides()[1] * bits;
  const auto* bytes = static_cast<const uint8_t*>(source.matrix->bytes.data());
  const std::shared_ptr<std::byte> memory =
      AllocateAligned(columns * column_words * sizeof(uint32_t));
  auto* words = reinterpret_cast<uint32_t*>(memory.get());
  for (int64_t first = 0, word = 0; first < k; first += 32 / bits, ++word) {
    const int64_t count = std::min<int64_t>(32 / bits, k - first);
    for (int64_t column = 0; column < columns; ++column) {
      uint64_t bit = first * k_stride + column * column_stride;
      uint32_t packed = 0;
      for (int64_t i = 0; i < count; ++i, bit += k_stride)
        packed |= ((bytes[bit / 8] >> (bit % 8)) & ((1U << bits) - 1)) << (i * bits);
      words[column * column_words + word] = packed;
    }
  }
  return memory;
}

}  // namespace

std::optional<QuantizedWeights> QuantizedWeights::Match(const Array& weights) {
  const QuantizedMatrix* matrix = weights.quantized();
  if (matrix == nullptr || weights.quantized_offset() != 0) return std::nullopt;
  const bool is_transposed = weights.strides() == Strides{1, matrix->columns};
  if ((!is_transposed && weights.strides() != Strides{matrix->columns, 1}) ||
      weights.shape()[is_transposed ? 0 : 1] > matrix->columns) {
    return std::nullopt;
  }
  return QuantizedWeights{weights, matrix, is_transposed};
}

Array QuantizedWeights::GetUnscaledWeights() const {
  QuantizedMatrix unscaled = *matrix;
  unscaled.scales.reset();
  return Array::FromQuantized(CellType::kFloat, {matrix->rows, matrix->columns},
                              std::move(unscaled))
      .View(weights.shape(), weights.strides());
}

std::optional<CompressedOperand> CompressedOperand::Create(const Array& weights,
                                                           StepBuilder& builder) {
  const std::optional<QuantizedWeights> source = QuantizedWeights::Match(weights);
  if (!source) return std::nullopt;
  const QuantizedMatrix& matrix = *source->matrix;
  // A word must not span two blocks, and a block must contain one column or all.
  const int64_t block_width = source->is_transposed ? matrix.block_rows : matrix.block_columns;
  if (!matrix.scales ||
      (source->GetBlockK() < weights.shape()[0] && source->GetBlockK() % (32 / matrix.bits) != 0) ||
      (block_width > 1 && block_width < weights.shape()[1])) {
    return std::nullopt;
  }
  return CompressedOperand(*source, builder);
}

CompressedOperand::CompressedOperand(const QuantizedWeights& source, StepBuilder& builder)
    : matrix_(*source.matrix),
      is_transposed_(source.is_transposed),
      word_count_(CeilDiv(source.weights.shape()[0] * matrix_.bits, 32)),
      words_per_block_(CeilDiv(source.GetBlockK() * matrix_.bits, 32)),
      block_count_(CeilDiv(word_count_, words_per_block_)),
      kernels_(GemmKernels<float>::Select(builder.simd())),
      decode_(SelectDecodeKernel(builder.simd(), matrix_.bits)),
      chunk_columns_(
          RoundUp(std::min(source.weights.shape()[1],
                           CeilDiv(kDecodedChunkBytes / sizeof(float), source.weights.shape()[0])),
                  2 * kernels_.panel_width)),
      worker_cells_(chunk_columns_ * (word_count_ * (1 + 32 / matrix_.bits) + 2 * block_count_)),
      scratch_(builder.AllocateScratch(builder.thread_count() * worker_cells_ * sizeof(float))) {
  const Array bytes = std::exchange(matrix_.bytes, Array());
  if (is_transposed_ && matrix_.columns * matrix_.bits % 32 == 0 &&
      reinterpret_cast<uintptr_t>(bytes.data()) % alignof(uint32_t) == 0) {
    words_ = bytes.buffer();
    column_words_ = matrix_.columns * matrix_.bits / 32;
  } else {
    words_ = builder.PackWeights(source.weights, "column words",
                                 [&] { return CopyIntoColumnWords(source, word_count_); });
    column_words_ = word_count_;
  }
}

void CompressedOperand::PackParameters(const Array& parameters, int64_t first_column,
                                       int64_t columns, float* dst) const {
  const int64_t grid_columns = CeilDiv(matrix_.columns, matrix_.block_columns);
  int64_t block_stride = is_transposed_ ? 1 : grid_columns;
  int64_t column_stride = is_transposed_ ? grid_columns : 1;
  if (parameters.shape().empty()) block_stride = column_stride = 0;
  if ((is_transposed_ ? matrix_.block_rows : matrix_.block_columns) > 1) column_stride = 0;
  kernels_.pack({block_count_, columns,
                 static_cast<const float*>(parameters.data()) + first_column * column_stride,
                 block_stride, column_stride, dst, 0, block_count_});
}

void CompressedOperand::Multiply(GemmParams<float> params, const GemmBlock& block,
                                 const Frame& frame) const {
  float* words = frame.GetData<float>(scratch_) + block.worker * worker_cells_;
  float* scales = words + chunk_columns_ * word_count_;
  float* zero_points = scales + chunk_columns_ * block_count_;
  float* panels = zero_points + chunk_columns_ * block_count_;
  const bool has_block_zero_points = matrix_.zero_points && !matrix_.zero_points->shape().empty();
  params.b = panels;
  params.packed_k = word_count_ * (32 / matrix_.bits);
  for (int64_t column = 0; column < block.columns; column += chunk_columns_) {
    GemmParams<float> part = params;
    part.columns = std::min(chunk_columns_, block.columns - column);
    part.c += column;
    part.epilogue = params.epilogue.GetSubmatrix(0, column);

    // Packing only moves bits, so the float kernel also transposes the words.
    const int64_t first_column = block.first_column + column;
    kernels_.pack({word_count_, part.columns,
                   static_cast<const float*>(words_.get()) + first_column * column_words_, 1,
                   column_words_, words, 0, word_count_});
    if (matrix_.scales) PackParameters(*matrix_.scales, first_column, part.columns, scales);
    if (has_block_zero_points)
      PackParameters(*matrix_.zero_points, first_column, part.columns, zero_points);
    decode_({.columns = part.columns,
             .words = reinterpret_cast<const uint32_t*>(words),
             .word_count = word_count_,
             .is_signed = matrix_.is_signed,
             .words_per_block = words_per_block_,
             .scales = scales,
             .zero_points = has_block_zero_points ? zero_points : nullptr,
             .zero_point = matrix_.GetZeroPoint(0, 0),
             .panels = panels});
    kernels_.gemm(part);
  }
}

}  // namespace oi
