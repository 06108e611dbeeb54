#include "operations/values/conversion.h"

#include <cmath>

#include "base/error.h"
#include "operations/values/arithmetic.h"
#include "operations/values/elementwise.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

using enum ElementType;
using Specials = ElementInfo::Specials;

constexpr const char* kInexactIntegerMessage =
    "an integer is past 2^53, where a ranking expression loses digits";

// A computed result of 2^53 may be the rounded value of 2^53 + 1, so it is not known to be exact.
constexpr double kMaxExactResult = kMaxExactInteger - 1;

Value CheckExactRange(const Value& x, double low) {
  if (x.range().IsWithin(low, kMaxExactResult)) return x;
  if (x.is_constant()) return Where(x >= low && x <= kMaxExactResult, x, kNan);
  x.Require(low, kMaxExactResult, kInexactIntegerMessage);
  return x;
}

// Whether the floating-point type `to` represents every possible value of `x` exactly.
bool CanRepresentExactly(const ElementInfo& to, const Value& x) {
  const ElementInfo& from = GetElementInfo(x.type());
  const ValueRange range = x.range();
  const double max_exact_integer = std::ldexp(1, to.mantissa_bits + 1);
  if (range.integral && range.IsWithin(std::max(-max_exact_integer, to.lowest),
                                       std::min(max_exact_integer, to.highest)))
    return true;
  return IsFloating(x.type()) && to.specials == Specials::kIeee &&
         from.mantissa_bits <= to.mantissa_bits && from.highest <= to.highest &&
         from.min_exponent >= to.min_exponent;
}

// Rounds `x` to the nearest value of a floating-point type narrower than float, with ties to even.
Value RoundToSmallFloat(const Value& x, const ElementInfo& to, bool saturate) {
  const Value wide = x.WithType(kDouble);
  // Veltkamp's splitting keeps the leading bits of a double. Subnormal numbers of the target type
  // have a constant spacing instead.
  const Value split = wide * (std::ldexp(1, 52 - to.mantissa_bits) + 1);
  const double spacing = std::ldexp(1, to.min_exponent - to.mantissa_bits);
  const Value nearest = Where(Abs(wide) < std::ldexp(1, to.min_exponent),
                              Round(wide / spacing) * spacing, split - (split - wide));

  const bool saturates = to.specials == Specials::kNone || (saturate && to.bits == 8);
  const double overflow_value = saturates                        ? to.highest
                                : to.specials == Specials::kIeee ? kInfinity
                                                                 : kNan;
  const Value nan_value = wide.MakeScalar(to.specials == Specials::kNone ? 0 : kNan);
  const Value rounded =
      Where(Abs(nearest) <= to.highest, nearest,
            Where(wide > 0, overflow_value, Where(wide < 0, -overflow_value, nan_value)));
  return Convert(rounded, to.type);
}

}  // namespace

const Value& RequireExact(const Value& x) {
  if (IsInteger(x.type())) x.Require(-kMaxExactInteger, kMaxExactInteger, kInexactIntegerMessage);
  return x;
}

Value WrapInteger(const Value& like, const Value& exact_result) {
  // A value that is computed from the batch size is only ever a size or an offset, which fits.
  if (HasBatchTerm(exact_result)) return exact_result.WithType(like.type());
  const ElementInfo& info = GetElementInfo(like.type());
  const Value x = CheckExactRange(exact_result.WithType(kDouble),
                                  like.type() == kUint64 ? 0 : -kMaxExactResult);
  const ValueRange range = x.range();
  if (info.bits == 64 || (range.low >= info.lowest && range.high <= info.highest))
    return x.WithType(like.type());
  const double modulus = std::ldexp(1, info.bits);
  const Value wrapped = x - modulus * Floor((x - info.lowest) / modulus);
  // The clamp changes no value; it passes the bounds of `wrapped` to the range analysis.
  return Convert(Clamp(wrapped, info.lowest, info.highest),
                 GetComputeCellType(like.type()) == CellType::kFloat ? kFloat : kDouble)
      .WithType(like.type());
}

Value Convert(const Value& x, ElementType to) {
  if (x.type() == to) return x;
  if (x.type() == kString || to == kString) {
    ThrowUnsupported(
        "cannot convert {} to {}: a ranking expression represents a string only by its hash",
        ToString(x.type()), ToString(to));
  }
  if (to == kBool) return !(x == 0);
  if (IsInteger(to)) return WrapInteger(x.WithType(to), Trunc(x));

  Value number = x.WithType(kDouble);
  if (IsInteger(x.type())) {
    x.Require(-kInfinity, kInfinity, kInexactIntegerMessage);
    // Floating-point arithmetic can produce -0, which is not an integer value. Adding 0 removes it.
    if (!x.empty() && x.range().low < 0 && x.storage().node().As<ElementwiseOp>() != nullptr) {
      number = number + 0;
    }
  }
  return ApplyElementwise(ScalarOp::kCast, GetComputeCellType(to), {number}).WithType(to);
}

Value ConvertToIndexType(const Value& x) {
  if (!IsInteger(x.type()))
    ThrowInvalidInput("an index or a length must have an integer type, got {}", ToString(x.type()));
  return x.WithType(kInt64);
}

Value Cast(const Value& x, ElementType to, bool saturate) {
  const ElementInfo& info = GetElementInfo(to);
  if (x.type() == to || x.type() == kString || !IsFloating(to) || info.bits >= 32 ||
      CanRepresentExactly(info, x)) {
    return Convert(x, to);
  }
  if (to == kFloat8E8M0)
    ThrowUnsupported("rounding to float8e8m0 is not supported; keep scales as float");
  return RoundToSmallFloat(Convert(x, kDouble), info, saturate);
}

}  // namespace oi::ops
