// Static range analysis by interval arithmetic. It removes redundant run-time checks and integer
// wrap-arounds, and tells the engine which contractions have small integer operands.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "expression/scalar_op.h"
#include "tensor/array.h"
#include "tensor/element_type.h"

namespace oi {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// The default range admits every value.
struct ValueRange {
  double low = -kInfinity;  // `low` and `high` bound the cells that are not NaN.
  double high = kInfinity;
  bool integral = false;  // No cell has a fractional part.
  bool maybe_nan = true;

  // Whether every cell is provably in [from, to], and so not NaN.
  bool IsWithin(double from, double to) const { return !maybe_nan && low >= from && high <= to; }
  bool IsFinite() const { return !maybe_nan && low > -kInfinity && high < kInfinity; }
  bool IsBoolean() const { return integral && IsWithin(0, 1); }
  bool IsExactInFloat() const { return integral && low >= -0x1p24 && high <= 0x1p24; }
};

// The range of an input. Scoring rejects integers whose magnitude exceeds kMaxExactInteger.
ValueRange InferRange(ElementType type);

// The range of a constant. Scanning all of a model's weights would slow the import for little
// benefit, so a large array of non-integers gets the default range.
ValueRange InferRange(const Array& array);

// The range of an operation's result, before it is rounded to a cell type.
ValueRange InferRange(ScalarOp op, std::span<const ValueRange> operands);
ValueRange InferRange(Aggregator aggregator, const ValueRange& operand, int64_t count);

ValueRange RoundRange(const ValueRange& range, CellType cell);
ValueRange UnionRanges(const ValueRange& a, const ValueRange& b);

}  // namespace oi
