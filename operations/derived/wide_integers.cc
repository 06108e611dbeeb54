#include "operations/derived/wide_integers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "expression/builder.h"
#include "operations/derived/derived_inputs.h"
#include "operations/values/elementwise.h"

namespace oi::ops {
namespace {

// An operation on the bits of up to three operands. Unsigned arithmetic wraps around.
using IntegerFunction = uint64_t (*)(uint64_t a, uint64_t b, uint64_t c);

#define OI_INTEGER_FUNCTION(expression)                                      \
  [](uint64_t a, [[maybe_unused]] uint64_t b, [[maybe_unused]] uint64_t c) { \
    return static_cast<uint64_t>(expression);                                \
  }

constexpr int64_t AsSigned(uint64_t bits) { return static_cast<int64_t>(bits); }

// The divisor -1 is separate, because INT64_MIN / -1 traps.
uint64_t DivideSigned(uint64_t a, uint64_t b, uint64_t) {
  return AsSigned(b) == -1 ? 0 - a : AsSigned(a) / AsSigned(b);
}

uint64_t ComputeTruncatedRemainder(uint64_t a, uint64_t b, uint64_t) {
  return AsSigned(b) == -1 ? 0 : AsSigned(a) % AsSigned(b);
}

uint64_t ComputeFlooredRemainder(uint64_t a, uint64_t b, uint64_t) {
  const uint64_t remainder = ComputeTruncatedRemainder(a, b, 0);
  return remainder != 0 && AsSigned(remainder ^ b) < 0 ? remainder + b : remainder;
}

struct IntegerOperator {
  std::string_view name;
  size_t arity;
  IntegerFunction unsigned_function;
  IntegerFunction signed_function = unsigned_function;
  bool is_comparison = false;
};

#define OI_INTEGER_COMPARISON(name, op) \
  {name, 2, OI_INTEGER_FUNCTION(a op b), OI_INTEGER_FUNCTION(AsSigned(a) op AsSigned(b)), true}

// The attributes of BitShift, Cast and Mod can select another function.
constexpr IntegerOperator kIntegerOperators[] = {
    {"Abs", 1, OI_INTEGER_FUNCTION(a), OI_INTEGER_FUNCTION(AsSigned(a) < 0 ? 0 - a : a)},
    {"Add", 2, OI_INTEGER_FUNCTION(a + b)},
    {"BitShift", 2, OI_INTEGER_FUNCTION(a >> b), OI_INTEGER_FUNCTION(AsSigned(a) >> b)},
    {"BitwiseAnd", 2, OI_INTEGER_FUNCTION(a & b)},
    {"BitwiseNot", 1, OI_INTEGER_FUNCTION(~a)},
    {"BitwiseOr", 2, OI_INTEGER_FUNCTION(a | b)},
    {"BitwiseXor", 2, OI_INTEGER_FUNCTION(a ^ b)},
    {"Cast", 1, OI_INTEGER_FUNCTION(a)},
    {"Div", 2, OI_INTEGER_FUNCTION(a / b), DivideSigned},
    {"Max", 2, OI_INTEGER_FUNCTION(std::max(a, b)),
     OI_INTEGER_FUNCTION(std::max(AsSigned(a), AsSigned(b)))},
    {"Min", 2, OI_INTEGER_FUNCTION(std::min(a, b)),
     OI_INTEGER_FUNCTION(std::min(AsSigned(a), AsSigned(b)))},
    {"Mod", 2, OI_INTEGER_FUNCTION(a % b), ComputeFlooredRemainder},
    {"Mul", 2, OI_INTEGER_FUNCTION((a * b))},
    {"Neg", 1, OI_INTEGER_FUNCTION(0 - a)},
    {"Sub", 2, OI_INTEGER_FUNCTION(a - b)},
    {"Where", 3, OI_INTEGER_FUNCTION(a != 0 ? b : c)},
    OI_INTEGER_COMPARISON("Equal", ==),
    OI_INTEGER_COMPARISON("Greater", >),
    OI_INTEGER_COMPARISON("GreaterOrEqual", >=),
    OI_INTEGER_COMPARISON("Less", <),
    OI_INTEGER_COMPARISON("LessOrEqual", <=),
};

const IntegerOperator* FindIntegerOperator(std::string_view name) {
  const auto* found = std::ranges::find(kIntegerOperators, name, &IntegerOperator::name);
  return found == std::end(kIntegerOperators) ? nullptr : found;
}

bool Is64BitInteger(ElementType type) {
  return type == ElementType::kInt64 || type == ElementType::kUint64;
}

struct IntegerResult {
  IntegerFunction function = nullptr;
  ElementType type = ElementType::kInt64;
  std::optional<ValueRange> range;  // Narrower than that of `type`.
};

std::optional<IntegerResult> SelectCastFunction(ElementType to) {
  if (Is64BitInteger(to)) return IntegerResult{OI_INTEGER_FUNCTION(a), to};
  if (to == ElementType::kBool) return IntegerResult{OI_INTEGER_FUNCTION(a != 0), to};
  if (to == ElementType::kUint32) return IntegerResult{OI_INTEGER_FUNCTION(a & 0xffffffff), to};
  if (to != ElementType::kInt32) return std::nullopt;
  return IntegerResult{OI_INTEGER_FUNCTION(static_cast<int32_t>(a)), to};
}

// Returns nullopt if the operation could fail when scoring, as a division by an input can.
std::optional<IntegerResult> SelectIntegerFunction(const IntegerOperator& entry, Node& node,
                                                   const Value& last_operand) {
  const ElementType type = last_operand.type();
  const bool is_signed = type == ElementType::kInt64;
  IntegerResult result{is_signed ? entry.signed_function : entry.unsigned_function,
                       entry.is_comparison ? ElementType::kBool : type};
  const std::string_view op = entry.name;
  if (op == "Cast") {
    node.Ignore({"saturate", "round_mode"});
    return SelectCastFunction(node.Type("to"));
  }
  const bool is_constant = last_operand.is_constant();
  const ValueRange range = last_operand.range();
  if (op == "Div" || op == "Mod") {
    if (!is_constant || !(range.low >= 1 || range.high <= -1)) return std::nullopt;
  }
  if (op == "Mod") {
    const bool is_truncated = node.StrictFlag("fmod") && is_signed;
    if (is_truncated) result.function = ComputeTruncatedRemainder;
    const double limit = std::max(-range.low, range.high) - 1;
    if (limit < kMaxExactInteger) {
      result.range = ValueRange{is_truncated || range.low < 0 ? -limit : 0, limit, true, false};
    }
  } else if (op == "BitwiseAnd" && is_constant && range.IsWithin(0, kMaxExactInteger)) {
    result.range = ValueRange{0, range.high, true, false};
  } else if (op == "BitShift") {
    if (!is_constant || !range.IsWithin(0, 63)) return std::nullopt;
    if (node.RequiredChoice("direction", {"LEFT", "RIGHT"}) == "LEFT") {
      result.function = OI_INTEGER_FUNCTION(a << b);
    }
  }
  return result;
}

#undef OI_INTEGER_COMPARISON
#undef OI_INTEGER_FUNCTION

std::optional<HostOperand> FindIntegerOperand(DerivedInputs& derived, const Value& x,
                                              const OnnxTensor* literal) {
  if (!x.is_constant()) return derived.FindOperand(x);
  const Shape& shape = x.storage().shape();
  if (x.range().IsWithin(-kMaxExactInteger, kMaxExactInteger)) {
    std::vector<uint64_t> integers(CountCells(shape));
    EncodeElements(ElementType::kInt64, EvaluateConstant(x.storage()).ToDoubles(), integers.data());
    return derived.AddConstant(shape, std::move(integers), /*is_wide=*/false);
  }
  if (literal == nullptr || std::ssize(literal->wide_integers) != CountCells(shape)) return {};
  return derived.AddConstant(shape, literal->wide_integers, /*is_wide=*/true);
}

bool NeedsExactIntegers(std::string_view op, const DerivedInputs& derived,
                        std::span<const Value> operands,
                        std::span<const OnnxTensor* const> literals) {
  double product = 1;
  bool has_derived_operand = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (derived.IsWide(operands[i])) return true;
    if (literals[i] != nullptr && !literals[i]->wide_integers.empty()) return true;
    has_derived_operand |= derived.IsDerived(operands[i]);
    product *= std::max(-operands[i].range().low, operands[i].range().high);
  }
  return has_derived_operand && (op == "BitShift" || (op == "Mul" && product >= kMaxExactInteger));
}

}  // namespace

IntegerOperatorKind ClassifyIntegerOperator(std::string_view op) {
  using enum IntegerOperatorKind;
  constexpr auto kMovementOperators = std::to_array<std::string_view>(
      {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze",
       "Transpose", "Unsqueeze"});
  if (op == "Shape" || op == "Size") return kShape;
  if (std::ranges::contains(kMovementOperators, op)) return kDataMovement;
  if (FindIntegerOperator(op) == nullptr) return kOther;
  return op == "Mod" || op.starts_with("Bit") ? kHash : kArithmetic;
}

std::optional<Value> LowerWideIntegerOperator(std::string_view op, Node& node,
                                              std::span<const OnnxTensor* const> literals) {
  const IntegerOperator* entry = FindIntegerOperator(op);
  // Operators broadcast by NumPy's rule from opset 7.
  if (entry == nullptr || node.input_count() != entry->arity || node.version() < 7) return {};
  std::vector<Value> values = node.Inputs();
  const ElementType type = values.back().type();
  if (!Is64BitInteger(type) || std::ranges::any_of(values, &Value::empty)) return {};
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i].type() != (op == "Where" && i == 0 ? ElementType::kBool : type)) return {};
  }
  DerivedInputs& derived = *node.context().derived_inputs();
  SymbolTable& symbols = node.context().symbols();
  if (symbols.in_batch_loop() || !NeedsExactIntegers(op, derived, values, literals)) return {};
  const std::optional<IntegerResult> result = SelectIntegerFunction(*entry, node, values.back());
  if (!result) return {};
  const TensorLayout layout = AlignOperands(values);
  if (PairsDocuments(symbols, layout)) return {};
  const Shape shape = GetStorageShape(layout);
  node.context().graph().limits().Check(&Limits::computed_cells, CountCells(shape));

  HostStep step{.type = result->type, .is_wide = Is64BitInteger(result->type) && !result->range};
  std::vector<IntList> slots;
  Stage stage = Stage::kConstant;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::optional<HostOperand> operand = FindIntegerOperand(derived, values[i], literals[i]);
    if (!operand) return {};
    if (operand->stage != Stage::kConstant) {
      // The buffers of the query are no longer available when a document is scored.
      if (stage != Stage::kConstant && stage != operand->stage) return {};
      stage = operand->stage;
    }
    step.dependencies.append_range(operand->steps);
    slots.push_back(operand->BroadcastSlots(shape));
  }
  if (stage == Stage::kConstant) return {};
  step.run = [slots = std::move(slots), function = result->function](
                 InputTransform::PortReader, HostFrame& frame, int64_t first_slot) {
    const IntList& a = slots.front();
    const IntList& b = slots[slots.size() / 2];
    const IntList& c = slots.back();
    uint64_t* integers = frame.integers.data();
    for (size_t i = 0; i < a.size(); ++i) {
      integers[first_slot + i] = function(integers[a[i]], integers[b[i]], integers[c[i]]);
    }
  };
  return derived.AddInput(std::move(step), layout, stage,
                          result->range.value_or(InferRange(result->type)));
}

}  // namespace oi::ops
