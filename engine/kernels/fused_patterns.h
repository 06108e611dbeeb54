// Elementwise float expressions that have a fused kernel. Each entry of `kTable` defines both the
// pattern that instruction selection matches and the kernel, which performs the same operations in
// the same order. Fusion therefore saves passes over memory, and results stay bit-identical.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "expression/scalar_op.h"

namespace oi {

// An expression tree, stored in prefix order.
struct FusedPattern {
  static constexpr size_t kMaxTokens = 16;
  static constexpr int8_t kOperation = -1;

  struct Token {
    int8_t variable = kOperation;  // The variable's index, or kOperation.
    ScalarOp op = ScalarOp::kCast;
    uint8_t subtree_size = 1;  // The number of tokens in this token's subtree.
  };

  std::array<Token, kMaxTokens> tokens = {};

  static constexpr FusedPattern MakeVariable(int index) {
    return {{{{static_cast<int8_t>(index)}}}};
  }

  template <typename... Operands>
  static constexpr FusedPattern MakeCall(ScalarOp op, const Operands&... operands) {
    FusedPattern call = {{{{kOperation, op}}}};
    for (const FusedPattern& operand : {operands...}) {
      std::copy_n(operand.tokens.begin(), operand.size(), call.tokens.begin() + call.size());
      call.tokens[0].subtree_size += operand.size();
    }
    return call;
  }

  // Returns `op` applied to distinct variables.
  static constexpr FusedPattern MakeUnfused(ScalarOp op) {
    if (GetArity(op) == 1) return MakeCall(op, MakeVariable(0));
    if (GetArity(op) == 2) return MakeCall(op, MakeVariable(0), MakeVariable(1));
    return MakeCall(op, MakeVariable(0), MakeVariable(1), MakeVariable(2));
  }

  constexpr size_t size() const { return tokens[0].subtree_size; }
  constexpr int CountVariables() const {
    return std::ranges::max(tokens, {}, &Token::variable).variable + 1;
  }

  // Returns the token index of operand number `operand` of the operation at `index`.
  constexpr size_t GetOperandIndex(size_t index, int operand) const {
    for (++index; operand > 0; --operand) index += tokens[index].subtree_size;
    return index;
  }

  // Returns the subtree of the root's operand number `operand`.
  constexpr FusedPattern GetOperand(int operand) const {
    const size_t index = GetOperandIndex(0, operand);
    FusedPattern subtree;
    std::copy_n(tokens.begin() + index, tokens[index].subtree_size, subtree.tokens.begin());
    return subtree;
  }
};

namespace fused_patterns {

using enum ScalarOp;
using P = FusedPattern;

constexpr P operator+(const P& x, const P& y) { return P::MakeCall(kAdd, x, y); }
constexpr P operator-(const P& x, const P& y) { return P::MakeCall(kSub, x, y); }
constexpr P operator*(const P& x, const P& y) { return P::MakeCall(kMul, x, y); }
constexpr P operator/(const P& x, const P& y) { return P::MakeCall(kDiv, x, y); }
constexpr P operator<(const P& x, const P& y) { return P::MakeCall(kLess, x, y); }
constexpr P operator>(const P& x, const P& y) { return P::MakeCall(kGreater, x, y); }
constexpr P If(const P& x, const P& y, const P& z) { return P::MakeCall(kSelect, x, y, z); }
constexpr P Square(const P& x) { return x * x; }
constexpr P Clamp(const P& x, const P& y, const P& z) {
  return P::MakeCall(kMin, P::MakeCall(kMax, x, y), z);
}
constexpr P Sqrt(const P& x) { return P::MakeCall(kSqrt, x); }
constexpr P Exp(const P& x) { return P::MakeCall(kExp, x); }
constexpr P Log(const P& x) { return P::MakeCall(kLog, x); }
constexpr P Erf(const P& x) { return P::MakeCall(kErf, x); }
constexpr P Tanh(const P& x) { return P::MakeCall(kTanh, x); }
constexpr P Sigmoid(const P& x) { return P::MakeCall(kSigmoid, x); }

inline constexpr P a = P::MakeVariable(0);
inline constexpr P b = P::MakeVariable(1);
inline constexpr P c = P::MakeVariable(2);
inline constexpr P d = P::MakeVariable(3);
inline constexpr P e = P::MakeVariable(4);

// The operands of + and * match in either order. The longest match wins.
inline constexpr std::array kTable = {
    // Arithmetic, and the final operations of normalisations.
    a + b + c,
    a* b + c,
    a* b - c,
    a * b * c,
    a / b* c,
    (a + b) * c,
    (a - b) * c,
    (a - b) / c,
    (a - b) * c + d,
    a* b + c* d,
    a * b * c + d,
    a / b* c + d,
    Square(a - b),
    Sqrt(a + b),
    a / Sqrt(b + c),
    // Selections.
    If(a < b, c, d),
    If(a > b, c, d),
    If(P::MakeCall(kEqual, a, b), c, d),
    If(P::MakeCall(kIsNan, a), b, c),
    If(a > b, c, If(a < b, d, a)),
    Clamp(a, b, c),
    P::MakeCall(kMax, P::MakeCall(kMin, a, b), c),
    // Activations.
    P::MakeCall(kRelu, a + b),
    If(a < b, a* c, a),
    Sigmoid(a) * b,
    a*(Erf(a / b) + c) * d,
    a*(Erf(a* b) + c) * d,
    a * d * (Erf(a / b) + c),
    a * d * (Erf(a * b) + c),
    a*(Tanh(b* c) + d) * e,
    a * e * (Tanh(b * c) + d),
    // Softmax, Gaussian kernels, and log-scaled features.
    Exp(a - b),
    Exp(a* b),
    Exp(Square(a - b) * c),
    Exp(Square(a - b) / c),
    Exp(P::MakeCall(kNeg, Square(a - b)) / c),
    Log(a + b),
    Log(P::MakeCall(kAbs, a) + b) * c,
    // Recurrent cells.
    Sigmoid(a + b),
    Tanh(a + b),
    Tanh(a* b + c),
    (a - b) * c + b* d,
    Sigmoid(a) * Tanh(b),
    Sigmoid(a) * b + Sigmoid(c) * Tanh(d),
    // Quantisation.
    Clamp(P::MakeCall(kRound, a / b), c, d),
    Clamp(P::MakeCall(kRound, a / b) + c, d, e),
};

}  // namespace fused_patterns
}  // namespace oi
