#include "operations/values/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "operations/values/conversion.h"
#include "operations/values/elementwise.h"
#include "operations/values/reduction.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

using enum ScalarOp;
using ValuePair = std::pair<Value, Value>;

Value MakeScalarLike(const Value& x, ValueOrScalar scalar) {
  if (scalar.size != nullptr) {
    return Convert(MakeSizeTensor(x.context(), {}, {scalar.size, 1}), x.type());
  }
  const double number = scalar.number;
  return (number == std::trunc(number) ? x : ExpectFloating(x)).MakeScalar(number);
}

ValuePair UnifyOperands(ValueOrScalar a, ValueOrScalar b) {
  if (a.value == nullptr) return {MakeScalarLike(*b.value, a), *b.value};
  if (b.value == nullptr) return {*a.value, MakeScalarLike(*a.value, b)};
  if (a.value->type() != b.value->type()) {
    ThrowInvalidInput("the operands must have the same type, got {} and {}",
                      ToString(a.value->type()), ToString(b.value->type()));
  }
  return {*a.value, *b.value};
}

const Value& ExpectNumeric(const Value& x) {
  if (x.type() == ElementType::kString) ThrowInvalidInput("expected a numeric type, got string");
  return x;
}

Value AsDouble(const Value& x) { return ExpectNumeric(x).WithType(ElementType::kDouble); }

// Applies `op` in the cell type of `a`, without ONNX's rules for integers and NaN.
Value ApplyBinaryOp(ScalarOp op, const Value& a, const Value& b) {
  return ApplyElementwise(op, a.cell(), {a, b}).WithType(a.type());
}

Value ApplyBoolOp(ScalarOp op, std::vector<Value> operands) {
  return ApplyElementwise(op, CellType::kFloat, std::move(operands)).WithType(ElementType::kBool);
}

const Value& ExpectCondition(const Value& x) {
  return x.ExpectType(ElementType::kBool, "a condition");
}

bool IsExact(const Value& x) { return x.range().IsWithin(-kMaxExactInteger, kMaxExactInteger); }

// Converts an integer to double for arithmetic. See conversion.h for values that exceed 2^53.
Value IntegerToDouble(const Value& x) {
  if (IsExact(x) || !x.is_constant()) return AsDouble(RequireExact(x));
  return Where(Abs(AsDouble(x)) <= kMaxExactInteger, AsDouble(x), kNan);
}

Value ApplyArithmeticOp(ScalarOp op, ValueOrScalar a, ValueOrScalar b) {
  const auto [x, y] = UnifyOperands(a, b);
  if (IsFloating(ExpectNumeric(x).type())) return ApplyBinaryOp(op, x, y);
  if (x.type() == ElementType::kBool)
    ThrowInvalidInput("arithmetic is not defined for bool; Cast the operands to a numeric type");
  if (op == kDiv || op == kMod) {
    if (std::optional<Value> result = DivideSizeTensors(op, x, y)) return *std::move(result);
    Abs(AsDouble(y)).Require(1, kInfinity, "an integer is divided by zero");
  }
  if (!x.is_constant()) RequireExact(y);
  if (!y.is_constant()) RequireExact(x);
  Value result = ApplyBinaryOp(op, IntegerToDouble(x), IntegerToDouble(y));
  if (op == kMul && GetElementInfo(x.type()).bits == 32 && !IsExact(result)) {
    // Only the low 32 bits are needed, and they are exact if `y` is split into 16-bit halves.
    const Value high = Floor(AsDouble(y) / 0x1p16);
    result = AsDouble(x) * (AsDouble(y) - high * 0x1p16) +
             ApplyBinaryOp(kMod, AsDouble(x) * high, result.MakeScalar(0x1p16)) * 0x1p16;
  }
  return WrapInteger(x, Trunc(result));
}

Value ApplyComparison(ScalarOp op, ValueOrScalar a, ValueOrScalar b) {
  const auto [x, y] = UnifyOperands(a, b);
  if (op != kEqual) ExpectNumeric(x);
  if (IsInteger(x.type())) {
    // The comparison is correct if at least one operand is exact, even if the other exceeds 2^53.
    for (const Value* operand : {&x, &y}) {
      if (operand->range().maybe_nan || (!IsExact(x) && !IsExact(y))) RequireExact(*operand);
    }
  }
  return ApplyBoolOp(op, {x, y});
}

// Propagates NaN from both operands. Vespa's min and max return the first if either is NaN.
Value ApplyMinMax(ScalarOp op, ValueOrScalar a, ValueOrScalar b) {
  auto [x, y] = UnifyOperands(a, b);
  if (y.range().maybe_nan) std::swap(x, y);
  return Where(IsNan(y), y, ApplyBinaryOp(op, ExpectNumeric(x), y));
}

Value ApplyReduction(Aggregator aggregator, const Value& x, const AxisList& axes) {
  return ReduceAxes(aggregator, ExpectNumeric(x), axes.Normalize(x.rank()));
}

// An empty reduction yields an infinity, which is clamped to the limits of an integer type.
Value ReduceMinMax(Aggregator aggregator, const Value& x, const AxisList& axes) {
  const Value result = ApplyReduction(aggregator, x.range().maybe_nan ? RequireExact(x) : x, axes);
  if (IsFloating(x.type()) || IsAlwaysLess(0, x.size())) return result;
  return Clamp(result, GetElementInfo(x.type()).lowest, GetElementInfo(x.type()).highest);
}

// An integer sum is exact if the sum of the magnitudes of its terms is exact.
template <typename SumMagnitudes>
Value WrapIntegerSum(const Value& like, const Value& sum, SumMagnitudes sum_magnitudes) {
  if (!IsExact(sum))
    WrapInteger(like.WithType(ElementType::kInt64), sum_magnitudes())
        .Require(0, kInfinity, "a sum of integers is past 2^53");
  return WrapInteger(like, sum);
}

}  // namespace

const Value& ExpectFloating(const Value& x) {
  if (!IsFloating(x.type())) {
    ThrowInvalidInput("expected a floating-point type, got {}; Cast the input first",
                      ToString(x.type()));
  }
  return x;
}

Value operator+(ValueOrScalar a, ValueOrScalar b) { return ApplyArithmeticOp(kAdd, a, b); }
Value operator-(ValueOrScalar a, ValueOrScalar b) { return ApplyArithmeticOp(kSub, a, b); }
Value operator*(ValueOrScalar a, ValueOrScalar b) { return ApplyArithmeticOp(kMul, a, b); }
Value operator/(ValueOrScalar a, ValueOrScalar b) { return ApplyArithmeticOp(kDiv, a, b); }
Value operator-(const Value& x) { return IsFloating(x.type()) ? ApplyUnaryOp(kNeg, x) : 0 - x; }

Value TruncatedMod(ValueOrScalar a, ValueOrScalar b) { return ApplyArithmeticOp(kMod, a, b); }

Value FloorMod(ValueOrScalar a, ValueOrScalar b) {
  const auto [x, y] = UnifyOperands(a, b);
  const Value remainder = AsDouble(TruncatedMod(x, y));
  const Value divisor = AsDouble(y);
  const Value signs_differ = (remainder < 0 && divisor > 0) || (remainder > 0 && divisor < 0);
  const Value result = Where(signs_differ, remainder + divisor, remainder);
  if (IsInteger(x.type())) return result.WithType(x.type());
  return Convert(Where(remainder == 0, Where(divisor < 0, divisor.MakeScalar(-0.0), 0), result),
                 x.type());
}

Value Pow(const Value& base, ValueOrScalar exponent) {
  const Value power =
      exponent.value != nullptr ? ExpectNumeric(*exponent.value) : base.MakeScalar(exponent.number);
  if (IsFloating(base.type())) return ApplyBinaryOp(kPow, base, power);
  return WrapInteger(base, Trunc(ApplyBinaryOp(kPow, IntegerToDouble(base), power)));
}

Value operator<(ValueOrScalar a, ValueOrScalar b) { return ApplyComparison(kLess, a, b); }
Value operator<=(ValueOrScalar a, ValueOrScalar b) { return ApplyComparison(kLessEqual, a, b); }
Value operator>(ValueOrScalar a, ValueOrScalar b) { return ApplyComparison(kGreater, a, b); }
Value operator>=(ValueOrScalar a, ValueOrScalar b) { return ApplyComparison(kGreaterEqual, a, b); }
Value operator==(ValueOrScalar a, ValueOrScalar b) { return ApplyComparison(kEqual, a, b); }
Value operator&&(const Value& a, const Value& b) {
  return ApplyBoolOp(kAnd, {ExpectCondition(a), ExpectCondition(b)});
}
Value operator||(const Value& a, const Value& b) {
  return ApplyBoolOp(kOr, {ExpectCondition(a), ExpectCondition(b)});
}
Value operator!(const Value& x) { return ApplyBoolOp(kNot, {ExpectCondition(x)}); }
Value IsNan(const Value& x) { return ApplyBoolOp(kIsNan, {x}); }

Value Where(const Value& condition, ValueOrScalar then, ValueOrScalar otherwise) {
  const auto [x, y] = UnifyOperands(then, otherwise);
  return ApplyElementwise(kSelect, x.cell(), {ExpectCondition(condition), x, y});
}

Value Maximum(ValueOrScalar a, ValueOrScalar b) { return ApplyMinMax(kMax, a, b); }
Value Minimum(ValueOrScalar a, ValueOrScalar b) { return ApplyMinMax(kMin, a, b); }

Value ApplyUnaryOp(ScalarOp op, const Value& x) {
  if (IsInteger(x.type()) && (op == kAbs || op == kRelu || op == kErf)) {
    return Convert(ApplyUnaryOp(op, IntegerToDouble(x)), x.type());
  }
  return ApplyElementwise(op, x.cell(), {ExpectFloating(x)});
}

Value Trunc(const Value& x) {
  if (x.range().integral || !IsFloating(x.type())) return x;
  return x.range().low >= 0 ? Floor(x) : Where(x < 0, Ceil(x), Floor(x));
}

Axes AxisList::Normalize(int rank) const {
  Axes result;
  for (const int64_t axis : axes) result.push_back(Value::NormalizeAxis(axis, rank));
  return result;
}

Axes AxisList::NormalizeDistinct(int rank) const {
  const Axes result = Normalize(rank);
  for (const int axis : result) {
    if (std::ranges::count(result, axis) > 1)
      ThrowInvalidInput("duplicate axis {} in {}", axis, ToString(axes));
  }
  return result;
}

Value Sum(const Value& x, const AxisList& axes) {
  if (IsFloating(x.type())) return ApplyReduction(Aggregator::kSum, x, axes);
  return WrapIntegerSum(x, Sum(IntegerToDouble(x), axes),
                        [&] { return Sum(Abs(IntegerToDouble(x)), axes); });
}

Value Mean(const Value& x, const AxisList& axes) {
  if (IsFloating(x.type())) return ApplyReduction(Aggregator::kAvg, x, axes);
  const Value sum = Sum(x.WithType(ElementType::kInt64), axes);
  Size count = sum.empty() ? 0 : 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::contains(axes.Normalize(x.rank()), axis)) count = count * x.size(axis);
  }
  return (sum / count).WithType(x.type());
}

Value Product(const Value& x, const AxisList& axes) {
  if (IsFloating(x.type())) return ApplyReduction(Aggregator::kProd, x, axes);
  return WrapInteger(x, Product(IntegerToDouble(x), axes));
}

Value Max(const Value& x, const AxisList& axes) { return ReduceMinMax(Aggregator::kMax, x, axes); }
Value Min(const Value& x, const AxisList& axes) { return ReduceMinMax(Aggregator::kMin, x, axes); }

Value PropagatingMax(const Value& x, const AxisList& axes) {
  return IsFloating(x.type()) ? ReduceMinMax(Aggregator::kPropagatingMax, x, axes) : Max(x, axes);
}
Value PropagatingMin(const Value& x, const AxisList& axes) {
  return IsFloating(x.type()) ? ReduceMinMax(Aggregator::kPropagatingMin, x, axes) : Min(x, axes);
}

Value Dot(const Value& a, const Value& b, const AxisList& axes) {
  UnifyOperands(a, b);
  if (IsFloating(a.type())) {
    return ContractAxes(a, b, axes.Normalize(std::max(a.rank(), b.rank())));
  }
  return WrapIntegerSum(a, Dot(IntegerToDouble(a), IntegerToDouble(b), axes), [&] {
    return Dot(Abs(IntegerToDouble(a)), Abs(IntegerToDouble(b)), axes);
  });
}

}  // namespace oi::ops
