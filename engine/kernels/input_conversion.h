// Kernels that convert input elements to cells, and that check their range.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/simd.h"
#include "tensor/element_type.h"

namespace oi {

// Converts `count` elements to cells of GetComputeCellType(type). Returns whether all are exact.
using ConversionKernel = bool (*)(const std::byte* elements, int64_t count, std::byte* cells);

// Returns null if `type` has no vector kernel; use DecodeElements then.
ConversionKernel SelectConversionKernel(SimdTarget simd, ElementType type);

// Returns whether all `count` cells, float or double, are in [low, high]. NaN is out of range.
using RangeCheckKernel = bool (*)(const std::byte* cells, int64_t count, double low, double high);
RangeCheckKernel SelectRangeCheckKernel(SimdTarget simd, CellType cell);

}  // namespace oi
