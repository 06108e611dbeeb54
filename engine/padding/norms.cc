#include "engine/padding/norms.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/kernels/gemm.h"
#include "expression/expr.h"

namespace oi {
namespace {

constexpr int64_t kMaxDecodedCells = 1 << 15;

// Returns row-major floats, with the axes in storage order to avoid a copy where possible.
Array ToFloatInStorageOrder(const Array& weights) {
  Axes order = MakeAxisRange(0, static_cast<int>(weights.shape().size()));
  order.SortBy([&](int axis) { return -weights.strides()[axis]; });
  return weights.Transpose(order).Decode().ConvertTo(CellType::kFloat);
}

double ComputeL2Norm(const float* cells, int64_t count, const GemmKernels<float>& kernels) {
  constexpr int64_t kChunkSize = 4096;  // Keeps the rounding error of a float sum negligible.
  double total = 0;
  for (int64_t i = 0; i < count; i += kChunkSize) {
    float squares = 0;
    kernels.dot_products(
        {.k = std::min(kChunkSize, count - i), .a = cells + i, .b = cells + i, .c = &squares});
    total += squares;
  }
  // Exceeds the contribution of all squares that round to 0.
  constexpr double kUnderflowMargin = 1e-15;
  return std::sqrt(total) + kUnderflowMargin;
}

}  // namespace

double ComputeFrobeniusNorm(const Array& weights, SimdTarget simd) {
  if (weights.quantized() != nullptr && weights.size() > kMaxDecodedCells) {
    // Halving the outermost axis in storage order avoids decoding all cells at once.
    const Shape& shape = weights.shape();
    const int axis =
        std::ranges::max(MakeAxisRange(0, static_cast<int>(shape.size())), {},
                         [&](int i) { return shape[i] > 1 ? weights.strides()[i] : INT64_MIN; });
    const auto compute_part_norm = [&](int64_t first, int64_t end) {
      Shape part = shape;
      part[axis] = end - first;
      return ComputeFrobeniusNorm(
          weights.View(part, weights.strides(), first * weights.strides()[axis]), simd);
    };
    return std::hypot(compute_part_norm(0, shape[axis] / 2),
                      compute_part_norm(shape[axis] / 2, shape[axis]));
  }
  const Array cells = ToFloatInStorageOrder(weights);
  return ComputeL2Norm(static_cast<const float*>(cells.data()), cells.size(),
                       GemmKernels<float>::Select(simd));
}

double ComputeGramNorm(const Array& matrix, SimdTarget simd) {
  const auto kernels = GemmKernels<float>::Select(simd);
  const Array stored = ToFloatInStorageOrder(matrix);
  const auto* cells = static_cast<const float*>(stored.data());
  const int64_t row_count = stored.shape()[0];
  const int64_t column_count = stored.shape()[1];
  std::vector<float> panels(row_count * kernels.RoundUpToLanes(column_count));
  std::vector<float> gram(column_count * column_count);
  kernels.pack({row_count, column_count, cells, column_count, 1, panels.data(), 0, row_count});
  kernels.gemm({.rows = column_count,
                .columns = column_count,
                .k = row_count,
                .a = cells,
                .a_row_stride = 1,
                .a_k_stride = column_count,
                .b = panels.data(),
                .packed_k = row_count,
                .c = gram.data(),
                .c_row_stride = column_count});
  // Bounds the rounding error of W'W, regardless of cancellation.
  const double error =
      static_cast<double>(row_count) * 0x1p-23 * std::pow(ComputeFrobeniusNorm(matrix, simd), 2);
  return std::sqrt(1.001 * ComputeL2Norm(gram.data(), column_count * column_count, kernels) +
                   error);
}

}  // namespace oi
