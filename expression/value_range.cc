#include "expression/value_range.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>

#include "tensor/loop_nest.h"
#include "tensor/quantized_matrix.h"

namespace oi {
namespace {

using enum ScalarOp;

constexpr ValueRange kFalse{0, 0, true, false};
constexpr ValueRange kTrue{1, 1, true, false};
constexpr ValueRange kBoolean{0, 1, true, false};
constexpr ValueRange kEmptyRange{kInfinity, -kInfinity, true, false};
constexpr ValueRange kInt8Range{-128, 127, true, false};

ValueRange MakeBooleanRange(bool always_true, bool always_false) {
  return always_true ? kTrue : always_false ? kFalse : kBoolean;
}
bool ContainsZero(const ValueRange& a) { return a.low <= 0 && a.high >= 0; }
bool IsZero(const ValueRange& a) { return a.IsWithin(0, 0); }
bool IsBounded(const ValueRange& a) { return a.low > -kInfinity && a.high < kInfinity; }

ValueRange InferNotRange(const ValueRange& condition) {
  return MakeBooleanRange(condition.high == 0, condition.low == 1);
}

ValueRange InferLessRange(const ValueRange& a, const ValueRange& b, bool or_equal) {
  const bool ordered = !a.maybe_nan && !b.maybe_nan;
  return or_equal ? MakeBooleanRange(ordered && a.high <= b.low, a.low > b.high)
                  : MakeBooleanRange(ordered && a.high < b.low, a.low >= b.high);
}

ValueRange InferEqualRange(const ValueRange& a, const ValueRange& b) {
  return MakeBooleanRange(a.IsWithin(b.high, b.low) && !b.maybe_nan,
                          a.high < b.low || b.high < a.low);
}

// `op` must be monotonic in each operand, so that its extrema are at the corners of a x b.
ValueRange InferMonotonicRange(ScalarOp op, const ValueRange& a, const ValueRange& b,
                               bool integral) {
  const std::array<double, 4> x = {a.low, a.low, a.high, a.high};
  const std::array<double, 4> y = {b.low, b.high, b.low, b.high};
  const std::array<const double*, 2> operands = {x.data(), y.data()};
  std::array<double, 4> corners{};
  GetScalarOpInfo(op).apply(operands.data(), corners);
  if (std::ranges::any_of(corners, [](double corner) { return std::isnan(corner); })) {
    return {.integral = integral};
  }
  return {std::ranges::min(corners), std::ranges::max(corners), integral,
          a.maybe_nan || b.maybe_nan};
}

ValueRange InferUnaryRange(ScalarOp op, const ValueRange& a) {
  switch (op) {
    case kCast:
      return a;
    case kNot:
      return MakeBooleanRange(IsZero(a), !ContainsZero(a));
    case kIsNan:
      return MakeBooleanRange(false, !a.maybe_nan);
    case kNeg:
    case kRelu:
      return InferMonotonicRange(op, a, a, a.integral);
    case kFloor:
    case kCeil:
    case kRound:
      return InferMonotonicRange(op, a, a, true);
    case kAbs:
      return {std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high), a.integral, a.maybe_nan};
    // A kernel may be off by an ulp, so these use the function's range over its entire domain.
    case kSqrt:
      return {0, kInfinity, false, a.maybe_nan || a.low < 0};
    case kExp:
      return {0, kInfinity, false, a.maybe_nan};
    case kSigmoid:
      return {0, 1, false, a.maybe_nan};
    case kTanh:
    case kErf:
      return {-1, 1, false, a.maybe_nan};
    default:
      return {};
  }
}

ValueRange InferBinaryRange(ScalarOp op, const ValueRange& a, const ValueRange& b) {
  const bool integral = a.integral && b.integral;
  switch (op) {
    case kAdd:
    case kSub:
      return InferMonotonicRange(op, a, b, integral);
    case kMul: {
      ValueRange product = InferMonotonicRange(op, a, b, integral);
      product.maybe_nan |= (ContainsZero(a) && !IsBounded(b)) || (ContainsZero(b) && !IsBounded(a));
      return product;
    }
    case kDiv:
      return ContainsZero(b) ? ValueRange{} : InferMonotonicRange(op, a, b, false);
    case kMod: {
      const double max_magnitude = std::max(std::max(-b.low, b.high) - (integral ? 1 : 0), 0.0);
      return {std::clamp(a.low, -max_magnitude, 0.0), std::clamp(a.high, 0.0, max_magnitude),
              integral, !a.IsFinite() || b.maybe_nan || ContainsZero(b)};
    }
    case kMin:
    case kMax: {
      ValueRange extremum = InferMonotonicRange(op, a, b, integral);
      if (b.maybe_nan) extremum = UnionRanges(extremum, a);
      extremum.maybe_nan = a.maybe_nan;
      return extremum;
    }
    case kEqual:
      return InferEqualRange(a, b);
    case kNotEqual:
      return InferNotRange(InferEqualRange(a, b));
    case kLess:
    case kLessEqual:
      return InferLessRange(a, b, op == kLessEqual);
    case kGreater:
    case kGreaterEqual:
      return InferLessRange(b, a, op == kGreaterEqual);
    case kAnd:
      return MakeBooleanRange(!ContainsZero(a) && !ContainsZero(b), IsZero(a) || IsZero(b));
    case kOr:
      return MakeBooleanRange(!ContainsZero(a) || !ContainsZero(b), IsZero(a) && IsZero(b));
    case kHamming:
      return {0, 8, true, false};
    default:
      return IsPredicate(op) ? kBoolean : ValueRange{};
  }
}

// Quantised weights are scanned in full blocks by the next two functions, which compilers
// vectorise.
constexpr int64_t kScanBlockSize = 256;

ValueRange ScanInt8Block(const int8_t* cells) {
  int16_t low = INT8_MAX;
  int16_t high = INT8_MIN;
  for (int64_t i = 0; i < kScanBlockSize; ++i) {
    low = std::min<int16_t>(low, cells[i]);
    high = std::max<int16_t>(high, cells[i]);
  }
  return {static_cast<double>(low), static_cast<double>(high), true, false};
}

// Returns nullopt unless every cell is an integer in the int16 range. Adding 1.5 * 2^23 to such an
// integer places it in the low mantissa bits of the float.
std::optional<ValueRange> ScanInt16ValuedBlock(const float* cells) {
  int16_t low = INT16_MAX;
  int16_t high = INT16_MIN;
  int has_non_int16 = 0;
  for (int64_t i = 0; i < kScanBlockSize; ++i) {
    const auto integer = static_cast<int16_t>(std::bit_cast<uint32_t>(cells[i] + 0x1.8p23F));
    has_non_int16 |= static_cast<int>(static_cast<float>(integer) != cells[i]);
    low = std::min(low, integer);
    high = std::max(high, integer);
  }
  if (has_non_int16 != 0) return std::nullopt;
  return ValueRange{static_cast<double>(low), static_cast<double>(high), true, false};
}

ValueRange ScanBlock(const Array& array, int64_t offset, int64_t stride, int64_t count) {
  if (stride == 1 && count == kScanBlockSize && array.quantized() == nullptr) {
    if (array.cell() == CellType::kInt8) {
      return ScanInt8Block(static_cast<const int8_t*>(array.data()) + offset);
    }
    if (array.cell() == CellType::kFloat) {
      if (const auto range =
              ScanInt16ValuedBlock(static_cast<const float*>(array.data()) + offset)) {
        return *range;
      }
    }
  }
  std::array<double, kScanBlockSize> block;
  const std::span<double> values(block.data(), count);
  array.LoadCells(offset, stride, values);
  ValueRange range = kEmptyRange;
  for (const double value : values) {
    range.low = std::min(range.low, value);
    range.high = std::max(range.high, value);
    range.maybe_nan |= std::isnan(value);
    range.integral &=
        !(std::fabs(value) < 0x1p52) || static_cast<double>(static_cast<int64_t>(value)) == value;
  }
  return range;
}

}  // namespace

ValueRange InferRange(ElementType type) {
  if (IsFloating(type)) return {};
  const ElementInfo& info = GetElementInfo(type);
  if (type == ElementType::kString) return {info.lowest, info.highest, false, false};
  return {std::max(info.lowest, -kMaxExactInteger), std::min(info.highest, kMaxExactInteger), true,
          false};
}

ValueRange InferRange(const Array& array) {
  if (const QuantizedMatrix* matrix = array.quantized();
      matrix != nullptr && array.size() > 65536) {
    if (matrix->scales) return {};
    const double count = 1 << matrix->bits;
    const double low = matrix->is_signed ? -count / 2 : 0;
    const ValueRange integers{low, low + count - 1, true, false};
    if (!matrix->zero_points) return integers;
    const ValueRange range = RoundRange(
        InferRange(kSub, std::array{integers, InferRange(*matrix->zero_points)}), CellType::kFloat);
    return array.cell() == CellType::kInt8 && !range.IsWithin(-128, 127) ? kInt8Range : range;
  }
  const bool is_large = array.size() > 4096;
  if (is_large && array.cell() == CellType::kInt8 && !array.IsContiguous()) return kInt8Range;
  ValueRange range = kEmptyRange;
  for (RowIterator row(array.shape(), {array.strides()}); !row.done(); row.Next()) {
    for (int64_t i = 0; i < row.length(); i += kScanBlockSize) {
      range = UnionRanges(range, ScanBlock(array, row.offset(0) + i * row.stride(0), row.stride(0),
                                           std::min(kScanBlockSize, row.length() - i)));
      if (is_large && !range.integral) return {};
    }
  }
  return range.low <= range.high ? range : ValueRange{};
}

ValueRange InferRange(ScalarOp op, std::span<const ValueRange> operands) {
  if (op == kSelect) return UnionRanges(operands[1], operands[2]);
  return operands.size() == 1 ? InferUnaryRange(op, operands[0])
                              : InferBinaryRange(op, operands[0], operands[1]);
}

ValueRange InferRange(Aggregator aggregator, const ValueRange& operand, int64_t count) {
  const auto n = static_cast<double>(count);
  switch (aggregator) {
    case Aggregator::kMax:
      return {operand.maybe_nan ? -kInfinity : operand.low, operand.high, operand.integral, false};
    case Aggregator::kMin:
      return {operand.low, operand.maybe_nan ? kInfinity : operand.high, operand.integral, false};
    case Aggregator::kPropagatingMax:
    case Aggregator::kPropagatingMin:
      return operand;
    case Aggregator::kSum:
      // `n * [low, high]` bounds the sum only if the cells are integers and no partial sum rounds.
      if (operand.integral && operand.IsWithin(-0x1p53 / n, 0x1p53 / n)) {
        return {operand.low * n, operand.high * n, true, false};
      }
      return {operand.low >= 0 ? 0 : -kInfinity, operand.high <= 0 ? 0 : kInfinity,
              operand.integral, !operand.IsWithin(-1e30 / n, 1e30 / n)};
    case Aggregator::kProd:
      return operand.IsBoolean() ? kBoolean : ValueRange{.integral = operand.integral};
    default:
      return {};
  }
}

ValueRange RoundRange(const ValueRange& range, CellType cell) {
  if (cell == CellType::kInt8 && !range.IsWithin(-128, 127)) return kInt8Range;
  return {RoundToCell(cell, range.low), RoundToCell(cell, range.high),
          range.integral || cell == CellType::kInt8, range.maybe_nan};
}

ValueRange UnionRanges(const ValueRange& a, const ValueRange& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.integral && b.integral,
          a.maybe_nan || b.maybe_nan};
}

}  // namespace oi
