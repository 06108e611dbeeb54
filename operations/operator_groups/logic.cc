// Comparison, logical and bitwise operators.
#include <algorithm>
#include <cmath>

#include "operations/lowering.h"
#include "operations/operator_groups/binary.h"

namespace oi::ops {
namespace {

using enum ElementType;

Value IsInf(Node& node) {
  const Value& x = node.Input(0);
  const Value false_value = x.MakeScalar(0).WithType(kBool);
  const Value negative = node.Flag("detect_negative", true) ? x == -kInfinity : false_value;
  const Value positive = node.Flag("detect_positive", true) ? x == kInfinity : false_value;
  return Broadcast(negative || positive, x.shape());
}

// Returns the integer `x` as double, in which the bitwise formulas are computed.
Value ConvertBitsToDouble(const Value& x) {
  if (!IsInteger(x.type()))
    ThrowInvalidInput("bitwise operators require an integer type, got {}", ToString(x.type()));
  return RequireExact(x).WithType(kDouble);
}

// Ranking expressions have no bitwise AND, so this uses a lookup table on 4 bits at a time.
Value ComputeBitwiseAnd(const Value& a, const Value& b) {
  std::vector<double> and_table(size_t{16} * 16);
  for (size_t i = 0; i < and_table.size(); ++i) and_table[i] = static_cast<double>(i / 16 & i % 16);
  const Value table = Value::FromNumbers(a.context(), kDouble, {16, 16}, and_table);

  const double max_magnitude = std::max(Abs(a).range().high, Abs(b).range().high);
  // The sign extension above the highest digit is 0, or -1 (all ones) for a negative number.
  Value result = Where(a < 0 && b < 0, a.MakeScalar(-1), 0);
  for (int digit_index = std::ilogb(std::clamp(max_magnitude, 1.0, kMaxExactInteger)) / 4;
       digit_index >= 0; --digit_index) {
    const auto extract_digit = [&](const Value& x) {
      const Value shifted = Floor(x / std::ldexp(1, 4 * digit_index));
      return (shifted - Floor(shifted / 16) * 16);
    };
    result = result * 16 + GatherValidIndexes(table, {extract_digit(a), extract_digit(b)});
  }
  return result;
}

// OR and XOR are linear combinations of the operands and their bitwise AND.
template <Value (*kCombine)(const Value& a, const Value& b, const Value& a_and_b)>
Value LowerBitwise(Node& node) {
  const Value a = ConvertBitsToDouble(node.Input(0));
  const Value b = ConvertBitsToDouble(node.Input(1));
  return WrapInteger(node.Input(0), kCombine(a, b, ComputeBitwiseAnd(a, b)));
}

Value CombineAnd(const Value&, const Value&, const Value& a_and_b) { return a_and_b; }
Value CombineOr(const Value& a, const Value& b, const Value& a_and_b) { return (a - a_and_b) + b; }
Value CombineXor(const Value& a, const Value& b, const Value& a_and_b) {
  return (a - a_and_b) + (b - a_and_b);
}

Value BitwiseNot(Node& node) {
  const Value& x = node.Input(0);
  return WrapInteger(x, (-1 - ConvertBitsToDouble(x)));
}

Value BitShift(Node& node) {
  const Value& x = node.Input(0);
  const bool is_left = node.RequiredChoice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  const double width = GetElementInfo(x.type()).bits;
  const Value shift = ConvertBitsToDouble(node.Input(1));
  const Value factor =
      Round(Pow(shift.MakeScalar(2), Where(shift < 0, width, Minimum(shift, width))));
  if (!is_left) return WrapInteger(x, Floor(ConvertBitsToDouble(x) / factor));
  // Discard the bits that are shifted out first, so that the product stays exact.
  return WrapInteger(x, (TruncatedMod(ConvertBitsToDouble(x), std::exp2(width) / factor) * factor));
}

constexpr Operator kLogicOperators[] = {
    {"And", 1, [](Node& node) { return node.Input(0) && ReadSecondOperand(node); }},
    {"BitShift", 11, BitShift},
    {"BitwiseAnd", 18, LowerBitwise<CombineAnd>},
    {"BitwiseNot", 18, BitwiseNot},
    {"BitwiseOr", 18, LowerBitwise<CombineOr>},
    {"BitwiseXor", 18, LowerBitwise<CombineXor>},
    {"Equal", 1, LowerBinary<operator== >},
    {"Greater", 1, LowerBinary<(operator>)>},
    {"GreaterOrEqual", 12, LowerBinary<(operator>=)>},
    {"IsInf", 10, IsInf},
    {"IsNaN", 9, [](Node& node) { return IsNan(node.Input(0)); }},
    {"Less", 1, LowerBinary<(operator<)>},
    {"LessOrEqual", 12, LowerBinary<(operator<=)>},
    {"Not", 1, [](Node& node) { return !node.Input(0); }},
    {"Or", 1, [](Node& node) { return node.Input(0) || ReadSecondOperand(node); }},
    {"Where", 9, [](Node& node) { return Where(node.Input(0), node.Input(1), node.Input(2)); }},
    {"Xor", 1, [](Node& node) { return (!node.Input(0)) == ReadSecondOperand(node); }},
};

}  // namespace

OperatorList GetLogicOperators() { return kLogicOperators; }

}  // namespace oi::ops
