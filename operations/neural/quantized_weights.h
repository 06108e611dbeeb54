// Builds constants that stay in their quantised form. Each function returns nullopt if an operand
// is not constant or has another layout, and the caller then computes the same cells with
// operators.
#pragma once

#include <cstdint>
#include <optional>

#include "operations/values/value.h"

namespace oi::ops {

// The size of the blocks of a matrix whose cells share a scale and a zero point.
struct BlockShape {
  int64_t rows = 1;
  int64_t columns = 1;
};

// Returns (data - zero_point) * scale for a matrix `data`, with the cell type `cell` and the
// element type of `data`. A parameter has one entry, or one per block. Without `block`, the
// parameters broadcast against `data`.
std::optional<Value> TryDequantizeLazily(const Value& data, const std::optional<Value>& zero_point,
                                         const std::optional<Value>& scale,
                                         CellType cell = CellType::kFloat,
                                         std::optional<BlockShape> block = std::nullopt);

// Splits each of the uint8 `bytes` into two 4-bit fields along the last axis, lowest first.
std::optional<Value> TryUnpackNibblesLazily(const Value& bytes);

}  // namespace oi::ops
