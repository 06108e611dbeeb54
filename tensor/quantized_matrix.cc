#include "tensor/quantized_matrix.h"

#include <algorithm>
#include <functional>

#include "base/math.h"

namespace oi {
namespace {

// Returns the parameters of the blocks that contain `row`.
const float* GetParameterRow(const QuantizedMatrix& matrix, const Array& parameters, int64_t row) {
  return static_cast<const float*>(parameters.data()) +
         row / matrix.block_rows * CeilDiv(matrix.columns, matrix.block_columns);
}

float GetBlockParameter(const QuantizedMatrix& matrix, const Array& parameters, int64_t row,
                        int64_t column) {
  if (parameters.shape().empty()) return *static_cast<const float*>(parameters.data());
  return GetParameterRow(matrix, parameters, row)[column / matrix.block_columns];
}

// `sign` is the value of an integer's sign bit, or 0 if it has none.
void UnpackBytes(const uint8_t* __restrict bytes, int sign, int64_t count,
                 float* __restrict values) {
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>((bytes[i] ^ sign) - sign);
}

void UnpackNibbles(const uint8_t* __restrict bytes, int sign, int64_t byte_count,
                   float* __restrict values) {
  for (int64_t i = 0; i < byte_count; ++i) {
    values[2 * i] = static_cast<float>(((bytes[i] & 15) ^ sign) - sign);
    values[2 * i + 1] = static_cast<float>(((bytes[i] >> 4) ^ sign) - sign);
  }
}

// Combines `count` cells of `row`, from `column` on, with their parameters.
template <typename Combine>
void ApplyParameters(const QuantizedMatrix& matrix, const Array& parameters, int64_t row,
                     int64_t column, int64_t count, float* __restrict values, Combine combine) {
  if (parameters.shape().empty()) {
    const float parameter = *static_cast<const float*>(parameters.data());
    for (int64_t i = 0; i < count; ++i) values[i] = combine(values[i], parameter);
    return;
  }
  const int64_t block_size = matrix.block_columns;
  const float* next = GetParameterRow(matrix, parameters, row) + column / block_size;
  if (block_size == 1) {
    for (int64_t i = 0; i < count; ++i) values[i] = combine(values[i], next[i]);
    return;
  }
  for (int64_t i = 0, end = block_size - column % block_size; i < count; end += block_size) {
    const float parameter = *next++;
    for (const int64_t last = std::min(end, count); i < last; ++i)
      values[i] = combine(values[i], parameter);
  }
}

}  // namespace

int QuantizedMatrix::GetInteger(int64_t offset) const {
  const int sign = is_signed ? 1 << (bits - 1) : 0;
  const int byte = static_cast<const uint8_t*>(bytes.data())[offset * bits / 8];
  return (((byte >> (offset * bits % 8)) & ((1 << bits) - 1)) ^ sign) - sign;
}

float QuantizedMatrix::GetZeroPoint(int64_t row, int64_t column) const {
  return zero_points ? GetBlockParameter(*this, *zero_points, row, column) : 0;
}

float QuantizedMatrix::GetScale(int64_t row, int64_t column) const {
  return scales ? GetBlockParameter(*this, *scales, row, column) : 1;
}

void QuantizedMatrix::Decode(int64_t offset, std::span<float> values) const {
  const int64_t count = std::ssize(values);
  if (count == 0) return;
  const auto* data = static_cast<const uint8_t*>(bytes.data());
  if (bits == 8) {
    UnpackBytes(data + offset, is_signed ? 128 : 0, count, values.data());
  } else {
    const int64_t skipped = offset % 2;
    UnpackNibbles(data + (offset + skipped) / 2, is_signed ? 8 : 0, (count - skipped) / 2,
                  values.data() + skipped);
    values.front() = static_cast<float>(GetInteger(offset));
    values.back() = static_cast<float>(GetInteger(offset + count - 1));
  }
  if (!zero_points && !scales) return;
  for (int64_t i = 0, length = 0; i < count; i += length) {
    const int64_t row = (offset + i) / columns;
    const int64_t column = (offset + i) % columns;
    length = std::min(count - i, columns - column);
    if (zero_points)
      ApplyParameters(*this, *zero_points, row, column, length, &values[i], std::minus());
    if (scales) ApplyParameters(*this, *scales, row, column, length, &values[i], std::multiplies());
  }
}

}  // namespace oi
