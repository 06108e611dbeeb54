// The compact form of quantised weights, which an Array can use as its buffer.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tensor/array.h"

namespace oi {

// A smaller tensor is stored as cells.
inline constexpr int64_t kMinQuantizedCells = 4096;

// A row-major matrix whose cells are (integer - zero_point) * scale, computed in float.
struct QuantizedMatrix {
  Array bytes;   // Contiguous int8 cells. Of two 4-bit integers, the first is in the low bits.
  int bits = 8;  // 4 or 8.
  bool is_signed = false;
  int64_t rows = 1;
  int64_t columns = 1;

  // The cells of a block share their parameters. The last blocks may be smaller.
  int64_t block_rows = 1;
  int64_t block_columns = 1;

  // Contiguous float cells that are not quantised: a scalar, or one per block in row-major order.
  std::optional<Array> zero_points;
  std::optional<Array> scales;

  // Returns the integer at the row-major `offset`.
  int GetInteger(int64_t offset) const;

  // These return the parameters of a cell.
  float GetZeroPoint(int64_t row, int64_t column) const;
  float GetScale(int64_t row, int64_t column) const;

  // Computes the cells from the row-major `offset` on. It does not allocate.
  void Decode(int64_t offset, std::span<float> values) const;
};

}  // namespace oi
