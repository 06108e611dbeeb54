// The scalar kernels of row_kernels.h.
#include <algorithm>
#include <array>

#include "engine/kernels/row_kernels.h"

namespace oi {
namespace {

template <typename T>
T* GetRow(const RowLayout& layout, std::byte* const* pointers, size_t stream, int64_t row) {
  return reinterpret_cast<T*>(pointers[stream]) + row * layout.streams[stream].row_stride;
}

template <typename T>
void ApplyLibmFunction(const RowLayout& layout, std::byte* const* pointers, int64_t rows,
                       int64_t columns) {
  constexpr int64_t kBlockSize = 64;
  const ScalarOpInfo& info = GetScalarOpInfo(layout.op);
  std::array<std::array<double, kBlockSize>, 4> blocks;
  const std::array<const double*, 3> operands = {blocks[1].data(), blocks[2].data(),
                                                 blocks[3].data()};
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t start = 0; start < columns; start += kBlockSize) {
      const size_t count = std::min(kBlockSize, columns - start);
      for (int stream = 1; stream <= info.arity; ++stream) {
        const int64_t stride = layout.streams[stream].column_stride;
        const T* cells = GetRow<T>(layout, pointers, stream, row) + start * stride;
        for (size_t i = 0; i < count; ++i) blocks[stream][i] = cells[i * stride];
      }
      info.apply(operands.data(), {blocks[0].data(), count});
      std::copy_n(blocks[0].begin(), count, GetRow<T>(layout, pointers, 0, row) + start);
    }
  }
}

template <typename T>
void RoundRows(const RowLayout& layout, std::byte* const* pointers, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const T* src = GetRow<T>(layout, pointers, 1, row);
    T* dst = GetRow<T>(layout, pointers, 0, row);
    for (int64_t i = 0; i < columns; ++i) {
      dst[i] = static_cast<T>(RoundToCell(layout.cell, src[i * layout.streams[1].column_stride]));
    }
  }
}

}  // namespace

RowKernel SelectLibmKernel(CellType cell) {
  return cell == CellType::kDouble ? ApplyLibmFunction<double> : ApplyLibmFunction<float>;
}

RowKernel SelectRoundingKernel(CellType cell) {
  return cell == CellType::kDouble ? RoundRows<double> : RoundRows<float>;
}

}  // namespace oi
