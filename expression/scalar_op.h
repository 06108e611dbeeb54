// Scalar operators with one, two or three operands. The table in scalar_op.cc defines each one.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace oi {

// The semantics are those of Vespa's C++ engine: kMin and kMax return their first operand if either
// is NaN, kMod is fmod, and NaN is true as a condition.
// clang-format off
enum class ScalarOp : uint8_t {
  // Unary. kCast only rounds to its node's cell type. kRound rounds ties to even.
  kCast, kNeg, kNot, kAbs, kFloor, kCeil, kRound, kIsNan, kRelu,
  kSqrt, kExp, kLog, kLog10, kErf, kSigmoid, kElu,
  kSin, kCos, kTan, kSinh, kCosh, kTanh, kAsin, kAcos, kAtan,
  // Binary.
  kAdd, kSub, kMul, kDiv, kMod, kPow, kMin, kMax, kAtan2, kLdexp, kBit, kHamming,
  kEqual, kNotEqual, kApprox, kLess, kLessEqual, kGreater, kGreaterEqual, kAnd, kOr,
  // Ternary: `condition != 0 ? a : b`.
  kSelect,
};
// clang-format on

// Returns the number of operands. It relies on the grouping of the enumerators, which scalar_op.cc
// checks against each operator's definition at compile time.
constexpr int GetArity(ScalarOp op) {
  return op < ScalarOp::kAdd ? 1 : op < ScalarOp::kSelect ? 2 : 3;
}

struct ScalarOpInfo {
  enum class Notation : uint8_t {
    kCall,    // max(a,b)
    kPrefix,  // -a
    kInfix,   // a+b
    kNone,    // Vespa has no such scalar function.
  };

  ScalarOp op;
  const char* name;
  Notation notation;
  int arity;

  // result[i] = op(operands[0][i], ...)
  void (*apply)(const double* const* operands, std::span<double> result);
};

const ScalarOpInfo& GetScalarOpInfo(ScalarOp op);
std::span<const ScalarOpInfo> GetAllScalarOps();

// Whether the result is always 0 or 1.
bool IsPredicate(ScalarOp op);

// Returns the operator with swapped operands (`a < b` is `b > a`), or nullopt if `op` is not an
// exact comparison.
std::optional<ScalarOp> GetSwappedComparison(ScalarOp op);

// kMax and kMin skip NaN, as in a ranking expression. kPropagatingMax and kPropagatingMin return
// NaN if any cell is NaN, as in ONNX; Vespa has no such aggregators. kMedian propagates NaN.
// clang-format off
enum class Aggregator : uint8_t {
  kSum, kProd, kAvg, kMax, kMin, kMedian, kPropagatingMax, kPropagatingMin,
};
// clang-format on

// Returns the aggregator that has the same result as `aggregator` on cells that are not NaN: kMax
// for kPropagatingMax, kMin for kPropagatingMin, and otherwise `aggregator`.
constexpr Aggregator RemoveNanPropagation(Aggregator aggregator) {
  if (aggregator == Aggregator::kPropagatingMax) return Aggregator::kMax;
  return aggregator == Aggregator::kPropagatingMin ? Aggregator::kMin : aggregator;
}

constexpr bool IsPropagatingMinOrMax(Aggregator aggregator) {
  return RemoveNanPropagation(aggregator) != aggregator;
}

constexpr bool IsMinOrMax(Aggregator aggregator) {
  return aggregator == Aggregator::kMax || aggregator == Aggregator::kMin ||
         IsPropagatingMinOrMax(aggregator);
}

const char* GetAggregatorName(Aggregator aggregator);

// The result of reducing no cells.
double GetReductionIdentity(Aggregator aggregator);

}  // namespace oi
