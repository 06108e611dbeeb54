// Elementwise arithmetic and unary math functions.
#include "operations/lowering.h"
#include "operations/operator_groups/binary.h"

namespace oi::ops {
namespace {

using enum ScalarOp;

template <ScalarOp kOp>
Value LowerUnary(Node& node) {
  return ApplyUnaryOp(kOp, node.Input(0));
}

// For formulas whose intermediate values would overflow or cancel in float.
template <Value (*kFormula)(const Value&)>
Value LowerInDouble(Node& node) {
  const Value& x = ExpectFloating(node.Input(0));
  return Convert(kFormula(Convert(x, ElementType::kDouble)), x.type());
}

Value Asinh(const Value& x) {
  const Value a = Abs(x);
  return Sign(x) * Where(a > 0x1p500, Log(a) + Log(x.MakeScalar(2)),
                         Log1p(a + Square(a) / (1 + Sqrt(1 + Square(a)))));
}

Value Acosh(const Value& x) { return Log(x + Sqrt(x - 1) * Sqrt(x + 1)); }
Value Atanh(const Value& x) { return (Log1p(x) - Log1p(-x)) / 2; }

template <Value (*kCombine)(ValueOrScalar, ValueOrScalar)>
Value LowerVariadic(Node& node) {
  Value result = node.Input(0);
  for (const Value& x : node.Inputs(1)) result = kCombine(result, x);
  return result;
}

Value Mean(Node& node) {
  return ExpectFloating(LowerVariadic<operator+ >(node)) / static_cast<double>(node.input_count());
}

Value Mod(Node& node) {
  return (node.StrictFlag("fmod") ? TruncatedMod : FloorMod)(node.Input(0), node.Input(1));
}

Value ClipV1(Node& node) {
  const ElementInfo& limits = GetElementInfo(ElementType::kFloat);
  return Clamp(node.Input(0), node.Float("min", limits.lowest), node.Float("max", limits.highest));
}

// An omitted bound defaults to the finite limit of the type, so infinities are clipped too.
Value Clip(Node& node) {
  const Value& x = node.Input(0);
  const auto read_bound = [&](size_t index, double default_value) {
    return node.HasInput(index) ? ReshapeToScalar(node.Input(index), "min or max")
                                : x.MakeScalar(default_value);
  };
  return Clamp(x, read_bound(1, GetElementInfo(x.type()).lowest),
               read_bound(2, GetElementInfo(x.type()).highest));
}

constexpr Operator kArithmeticOperators[] = {
    {"Abs", 1, LowerUnary<kAbs>},
    {"Acos", 7, LowerUnary<kAcos>},
    {"Acosh", 9, LowerInDouble<Acosh>},
    {"Add", 1, LowerBinary<operator+ >},
    {"Asin", 7, LowerUnary<kAsin>},
    {"Asinh", 9, LowerInDouble<Asinh>},
    {"Atan", 7, LowerUnary<kAtan>},
    {"Atanh", 9, LowerInDouble<Atanh>},
    {"Ceil", 1, LowerUnary<kCeil>},
    {"Clip", 1, ClipV1},
    {"Clip", 11, Clip},
    {"Cos", 7, LowerUnary<kCos>},
    {"Cosh", 9, LowerUnary<kCosh>},
    {"Div", 1, LowerBinary<operator/ >},
    {"Erf", 9, LowerUnary<kErf>},
    {"Exp", 1, LowerUnary<kExp>},
    {"Expm1", 29, [](Node& node) { return Expm1(node.Input(0)); }},
    {"Floor", 1, LowerUnary<kFloor>},
    {"Log", 1, LowerUnary<kLog>},
    {"Log1p", 29, [](Node& node) { return Log1p(node.Input(0)); }},
    {"Max", 1, LowerVariadic<Maximum>},
    {"Mean", 1, Mean},
    {"Min", 1, LowerVariadic<Minimum>},
    {"Mod", 10, Mod},
    {"Mul", 1, LowerBinary<operator*>},
    {"Neg", 1, [](Node& node) { return -node.Input(0); }},
    {"Pow", 1, [](Node& node) { return Pow(node.Input(0), ReadSecondOperand(node)); }},
    {"Reciprocal", 1, [](Node& node) { return 1 / ExpectFloating(node.Input(0)); }},
    {"Round", 11, LowerUnary<kRound>},
    {"Sign", 9, [](Node& node) { return Sign(node.Input(0)); }},
    {"Sin", 7, LowerUnary<kSin>},
    {"Sinh", 9, LowerUnary<kSinh>},
    {"Sqrt", 1, LowerUnary<kSqrt>},
    {"Sub", 1, LowerBinary<operator- >},
    {"Sum", 1, LowerVariadic<operator+ >},
    {"Tan", 7, LowerUnary<kTan>},
};

}  // namespace

OperatorList GetArithmeticOperators() { return kArithmeticOperators; }

}  // namespace oi::ops
