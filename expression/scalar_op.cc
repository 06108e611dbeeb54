#include "expression/scalar_op.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <type_traits>

#include "tensor/cell_type.h"

namespace oi {
namespace {

using enum ScalarOp;
using enum ScalarOpInfo::Notation;

// Whether `a` and `b` are within one float ulp of each other.
bool IsApproximatelyEqual(double a, double b) {
  if (a == b) return true;
  const bool is_large = std::fabs(a) > 1;
  const auto target = static_cast<float>(is_large ? 1 : a);
  return std::nextafter(static_cast<float>(is_large ? b / a : b), target) == target;
}

uint8_t ToByte(double x) { return static_cast<int8_t>(RoundToCell(CellType::kInt8, x)); }
bool TestBit(double a, double b) {
  return b > -1 && b < 8 && (ToByte(a) >> static_cast<int>(b) & 1) != 0;
}
int ComputeHammingDistance(double a, double b) {
  return std::popcount<uint8_t>(ToByte(a) ^ ToByte(b));
}

// On x86, and so in Vespa, an exponent outside the int range converts to INT_MIN.
double Ldexp(double a, double b) {
  return std::ldexp(a, static_cast<int>(std::fabs(b) < 0x1p31 ? b : -0x1p31));
}

template <typename F>
constexpr int kArity = std::is_invocable_v<F, double>           ? 1
                       : std::is_invocable_v<F, double, double> ? 2
                                                                : 3;

template <typename F>
void ApplyToRows(const double* const* x, std::span<double> result) {
  for (size_t i = 0; i < result.size(); ++i) {
    if constexpr (kArity<F> == 1) result[i] = F{}(x[0][i]);
    if constexpr (kArity<F> == 2) result[i] = F{}(x[0][i], x[1][i]);
    if constexpr (kArity<F> == 3) result[i] = F{}(x[0][i], x[1][i], x[2][i]);
  }
}

template <typename F>
constexpr ScalarOpInfo DefineOp(ScalarOp op, const char* name, ScalarOpInfo::Notation notation, F) {
  return {op, name, notation, kArity<F>, ApplyToRows<F>};
}

constexpr std::array kOps = {
    DefineOp(kCast, "cast", kNone, [](double a) { return a; }),
    DefineOp(kNeg, "-", kPrefix, [](double a) { return -a; }),
    DefineOp(kNot, "!", kPrefix, [](double a) { return a == 0; }),
    DefineOp(kAbs, "fabs", kCall, [](double a) { return std::fabs(a); }),
    DefineOp(kFloor, "floor", kCall, [](double a) { return std::floor(a); }),
    DefineOp(kCeil, "ceil", kCall, [](double a) { return std::ceil(a); }),
    DefineOp(kRound, "round", kNone, [](double a) { return std::nearbyint(a); }),
    DefineOp(kIsNan, "isNan", kCall, [](double a) { return std::isnan(a); }),
    DefineOp(kRelu, "relu", kCall, [](double a) { return std::max(a, 0.0); }),
    DefineOp(kSqrt, "sqrt", kCall, [](double a) { return std::sqrt(a); }),
    DefineOp(kExp, "exp", kCall, [](double a) { return std::exp(a); }),
    DefineOp(kLog, "log", kCall, [](double a) { return std::log(a); }),
    DefineOp(kLog10, "log10", kCall, [](double a) { return std::log10(a); }),
    DefineOp(kErf, "erf", kCall, [](double a) { return std::erf(a); }),
    DefineOp(kSigmoid, "sigmoid", kCall, [](double a) { return 1 / (1 + std::exp(-a)); }),
    DefineOp(kElu, "elu", kCall, [](double a) { return a < 0 ? std::exp(a) - 1 : a; }),
    DefineOp(kSin, "sin", kCall, [](double a) { return std::sin(a); }),
    DefineOp(kCos, "cos", kCall, [](double a) { return std::cos(a); }),
    DefineOp(kTan, "tan", kCall, [](double a) { return std::tan(a); }),
    DefineOp(kSinh, "sinh", kCall, [](double a) { return std::sinh(a); }),
    DefineOp(kCosh, "cosh", kCall, [](double a) { return std::cosh(a); }),
    DefineOp(kTanh, "tanh", kCall, [](double a) { return std::tanh(a); }),
    DefineOp(kAsin, "asin", kCall, [](double a) { return std::asin(a); }),
    DefineOp(kAcos, "acos", kCall, [](double a) { return std::acos(a); }),
    DefineOp(kAtan, "atan", kCall, [](double a) { return std::atan(a); }),
    DefineOp(kAdd, "+", kInfix, [](double a, double b) { return a + b; }),
    DefineOp(kSub, "-", kInfix, [](double a, double b) { return a - b; }),
    DefineOp(kMul, "*", kInfix, [](double a, double b) { return a * b; }),
    DefineOp(kDiv, "/", kInfix, [](double a, double b) { return a / b; }),
    DefineOp(kMod, "%", kInfix, [](double a, double b) { return std::fmod(a, b); }),
    DefineOp(kPow, "pow", kCall, [](double a, double b) { return std::pow(a, b); }),
    DefineOp(kMin, "min", kCall, [](double a, double b) { return std::min(a, b); }),
    DefineOp(kMax, "max", kCall, [](double a, double b) { return std::max(a, b); }),
    DefineOp(kAtan2, "atan2", kCall, [](double a, double b) { return std::atan2(a, b); }),
    DefineOp(kLdexp, "ldexp", kCall, [](double a, double b) { return Ldexp(a, b); }),
    DefineOp(kBit, "bit", kCall, [](double a, double b) { return TestBit(a, b); }),
    DefineOp(kHamming, "hamming", kCall,
             [](double a, double b) { return ComputeHammingDistance(a, b); }),
    DefineOp(kEqual, "==", kInfix, [](double a, double b) { return a == b; }),
    DefineOp(kNotEqual, "!=", kInfix, [](double a, double b) { return a != b; }),
    DefineOp(kApprox, "~=", kInfix, [](double a, double b) { return IsApproximatelyEqual(a, b); }),
    DefineOp(kLess, "<", kInfix, [](double a, double b) { return a < b; }),
    DefineOp(kLessEqual, "<=", kInfix, [](double a, double b) { return a <= b; }),
    DefineOp(kGreater, ">", kInfix, [](double a, double b) { return a > b; }),
    DefineOp(kGreaterEqual, ">=", kInfix, [](double a, double b) { return a >= b; }),
    DefineOp(kAnd, "&&", kInfix, [](double a, double b) { return a != 0 && b != 0; }),
    DefineOp(kOr, "||", kInfix, [](double a, double b) { return a != 0 || b != 0; }),
    DefineOp(kSelect, "if", kCall, [](double c, double a, double b) { return c != 0 ? a : b; }),
};
static_assert(kOps.size() == static_cast<size_t>(kSelect) + 1 &&
              std::ranges::is_sorted(kOps, {}, &ScalarOpInfo::op));
static_assert(std::ranges::all_of(kOps, [](const ScalarOpInfo& info) {
  return info.arity == GetArity(info.op);
}));

}  // namespace

const ScalarOpInfo& GetScalarOpInfo(ScalarOp op) { return kOps[static_cast<size_t>(op)]; }

std::span<const ScalarOpInfo> GetAllScalarOps() { return kOps; }

bool IsPredicate(ScalarOp op) {
  return op == kNot || op == kIsNan || op == kBit || (op >= kEqual && op <= kOr);
}

std::optional<ScalarOp> GetSwappedComparison(ScalarOp op) {
  if (op == kEqual || op == kNotEqual) return op;
  if (op == kLess || op == kGreater) return op == kLess ? kGreater : kLess;
  if (op == kLessEqual || op == kGreaterEqual) return op == kLessEqual ? kGreaterEqual : kLessEqual;
  return std::nullopt;
}

double GetReductionIdentity(Aggregator aggregator) {
  constexpr std::array<double, 6> kIdentities = {0, 1, NAN, -HUGE_VAL, HUGE_VAL, NAN};
  return kIdentities[static_cast<size_t>(RemoveNanPropagation(aggregator))];
}

const char* GetAggregatorName(Aggregator aggregator) {
  // The last two are the names of the NaN-propagating operations in IEEE 754.
  constexpr std::array kNames = {"sum", "prod",   "avg",     "max",
                                 "min", "median", "maximum", "minimum"};
  return kNames[static_cast<size_t>(aggregator)];
}

}  // namespace oi
