// Row kernels, the instructions of fused steps. Each applies one operation to a strided 2-D block.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "engine/simd.h"
#include "expression/scalar_op.h"
#include "tensor/cell_type.h"

namespace oi {

// The streams of a kernel are its result, followed by up to five operands.
inline constexpr size_t kMaxStreams = 6;

struct RowLayout {
  struct Stream {
    int64_t row_stride = 0;  // In cells.
    int64_t column_stride = 0;
  };
  std::array<Stream, kMaxStreams> streams;

  bool accumulate = false;  // Whether a reduction combines with the existing result.
  ScalarOp op = ScalarOp::kCast;
  CellType cell = CellType::kFloat;
};

// `pointers` contains the address of each stream's first cell. `rows` and `columns` are at least 1.
using RowKernel = void (*)(const RowLayout& layout, std::byte* const* pointers, int64_t rows,
                           int64_t columns);

// In all functions below, `cell` is float or double, and is the cell type of every stream.

// Returns the number of cells in a vector.
int64_t GetLaneCount(SimdTarget simd, CellType cell);

// Elementwise kernels. The column stride is 1 for the result, and 1 or 0 for an operand.

// Returns null if `op` has no vector kernel.
RowKernel SelectElementwiseKernel(SimdTarget simd, CellType cell, ScalarOp op);

// Returns the kernel of fused_patterns::kTable[index].
RowKernel SelectPatternKernel(SimdTarget simd, size_t index);

// Float power by repeated multiplication, within 2 ulp. Returns null unless `exponent` is 3 or 4.
RowKernel SelectSmallPowerKernel(SimdTarget simd, double exponent);

// Double power for any exponent, accurate enough for a result that is rounded to float.
RowKernel SelectApproximatePowerKernel(SimdTarget simd);

// Applies any `layout.op` with the C library, one cell at a time.
RowKernel SelectLibmKernel(CellType cell);

// Rounds to `layout.cell`.
RowKernel SelectRoundingKernel(CellType cell);

// Both column strides are arbitrary.
RowKernel SelectCopyKernel(SimdTarget simd, CellType dst, CellType src);

// Reductions by kSum, kProd, kMax or kMin of one operand, or by kSum of the product of two.
enum class ReductionDirection : uint8_t {
  kPerRow,     // One result per row. The operands' column strides are 1.
  kPerColumn,  // One per column. Column strides are 1, or 0 for a second operand.
};
RowKernel SelectReductionKernel(SimdTarget simd, CellType cell, Aggregator aggregator,
                                size_t operand_count, ReductionDirection direction);

}  // namespace oi
