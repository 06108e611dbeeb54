// Operators that create tensors from attributes and shapes, and casts.
#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "base/strings.h"
#include "operations/lowering.h"

namespace oi::ops {
namespace {

using enum ElementType;

Value Constant(Node& node) {
  Context& context = node.context();
  for (const char* attribute_name : {"value", "sparse_value"}) {
    if (node.HasAttribute(attribute_name))
      return Value::FromTensor(context, node.Tensor(attribute_name));
  }
  for (const bool is_list : {false, true}) {
    const auto format_name = [&](const char* kind) {
      return absl::StrCat("value_", kind, is_list ? "s" : "");
    };
    const auto make_constant = [&](ElementType type, const std::vector<double>& values) {
      return Value::FromNumbers(context, type, is_list ? Shape{std::ssize(values)} : Shape{},
                                values);
    };
    if (node.HasAttribute(format_name("float"))) {
      const std::vector<float>& floats = node.Floats(format_name("float"));
      return make_constant(kFloat, {floats.begin(), floats.end()});
    }
    if (node.HasAttribute(format_name("int"))) {
      const IntList& ints = node.Ints(format_name("int"));
      std::vector<double> values(ints.size());
      DecodeElements(kInt64, ints.data(), values);
      return make_constant(kInt64, values);
    }
    if (node.HasAttribute(format_name("string"))) {
      std::vector<double> hashes;
      for (const std::string& text : node.Strings(format_name("string")))
        hashes.push_back(context.InternString(text));
      return make_constant(kString, hashes);
    }
  }
  ThrowInvalidInput("expected one of the attributes value, sparse_value or value_*, got none");
}

Value ConstantOfShape(Node& node) {
  const Value& shape = node.Input(0);
  const Value fill = node.HasAttribute("value")
                         ? Value::FromTensor(node.context(), node.Tensor("value"))
                         : shape.MakeScalar(0).WithType(kFloat);
  return Broadcast(ReshapeToScalar(fill, "\"value\""), shape.ToSizes());
}

Value EyeLike(Node& node) {
  const Value& x = node.Input(0).ExpectRank(2, "the input");
  const Value on_diagonal =
      IotaAlongAxis(x, 1) - IotaAlongAxis(x, 0) == static_cast<double>(node.Int("k", 0));
  return Cast(on_diagonal, node.Type("dtype", x.type()));
}

Value LowerRange(Node& node) {
  node.Ignore({"stash_type"});
  const auto read_input = [&](size_t index) {
    return ReshapeToScalar(RequireExact(node.Input(index)), "each input");
  };
  const auto read_scalar = [&](size_t index) { return read_input(index).KnownNumbers()[0]; };
  if (!std::ranges::all_of(node.Inputs(), &Value::is_constant)) {
    const Size start = read_input(0).ToSize();
    const Size delta = read_input(2).ToSize();
    if (delta == 0) ThrowInvalidInput("the delta of a range must not be 0");
    const int sign = delta > 0 ? 1 : -1;
    const Size distance = (read_input(1).ToSize() - start) * sign;
    const Size count = MaxSize(FloorDivide(distance + delta * sign - 1, delta * sign), 0);
    const Value steps = Iota(node.context(), count) * delta;
    return Cast(AreIdentical(start, 0) ? steps : steps + start, node.Input(0).type());
  }
  const double start = read_scalar(0);
  const double limit = read_scalar(1);
  const double delta = read_scalar(2);
  const double count = std::ceil((limit - start) / delta);
  if (delta == 0 || !(count < 0x1p48)) {
    ThrowInvalidInput(
        "the range with start {:g}, limit {:g} and delta {:g} is infinite or too long", start,
        limit, delta);
  }
  const Value steps =
      Iota(node.context(), static_cast<int64_t>(std::max(count, 0.0))).WithType(kDouble);
  return Cast(steps * delta + start, node.Input(0).type());
}

Value LowerShape(Node& node) {
  const Value& x = node.Input(0);
  const auto read_bound = [&](const char* attribute_name, int64_t default_value) {
    const int64_t axis = node.Int(attribute_name, default_value);
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const int64_t start = read_bound("start", 0);
  const int64_t end = std::max(read_bound("end", x.rank()), start);
  const SizeList shape = x.shape();
  return x.MakeIntVector({shape.begin() + start, shape.begin() + end});
}

Value LowerSize(Node& node) {
  return Squeeze(node.Input(0).MakeIntVector({node.Input(0).size()}), 0);
}

// float8e8m0 represents the powers of two from 2^-127 to 2^127.
Value RoundToPowerOfTwo(const Value& input, const std::string& mode, bool saturate) {
  const Value x = Abs(Convert(input, kDouble));
  const Value nearest = Pow(x.MakeScalar(2), Round(Log(x) / std::log(2)));
  const Value rounded_down = Where(nearest > x, nearest / 2, nearest);
  Value power = rounded_down;
  if (mode == "up") power = Where(rounded_down < x, rounded_down * 2, rounded_down);
  if (mode == "nearest") power = Where(x >= rounded_down * 1.5, rounded_down * 2, rounded_down);
  const ElementInfo& info = GetElementInfo(kFloat8E8M0);
  const Value clamped = Clamp(power, info.lowest, info.highest);
  return Convert(saturate ? clamped : Where(clamped == power, power, kNan), kFloat8E8M0);
}

Value CastTo(Node& node, ElementType to) {
  const bool saturate = node.Flag("saturate", true);
  const std::string mode = node.Choice("round_mode", {"up", "down", "nearest"});
  return to == kFloat8E8M0 ? RoundToPowerOfTwo(node.Input(0), mode, saturate)
                           : Cast(node.Input(0), to, saturate);
}

Value CastV1(Node& node) {
  const std::optional<ElementType> to = ParseElementType(absl::AsciiStrToLower(node.String("to")));
  if (!to) {
    ThrowInvalidInput("attribute \"to\" must name an element type, got {}",
                      Quoted(node.String("to")));
  }
  return Cast(node.Input(0), *to);
}

Value BitCast(Node& node) {
  const Value& x = node.Input(0);
  const ElementType to = node.Type("to");
  if (GetElementInfo(x.type()).bits != GetElementInfo(to).bits) {
    ThrowInvalidInput("the types {} and {} must have the same bit width", ToString(x.type()),
                      ToString(to));
  }
  if (IsFloating(x.type()) || IsFloating(to)) {
    ThrowUnsupported(
        "a ranking expression cannot access the bits of a floating-point number; use Cast");
  }
  return Cast(x, to);
}

DatumList Dropout(Node& node) {
  const Value& x = node.Input(0);
  node.Ignore({"ratio", "seed", "is_test"});
  if (node.HasInput(2)) {
    const Value is_dropout_active =
        node.HasInput(1) ? node.Input(2) && node.Input(1) > 0 : node.Input(2);
    if (is_dropout_active.KnownInt() != 0)
      ThrowUnsupported("training mode is non-deterministic; export the model in evaluation mode");
  }
  return {x,
          Broadcast(x.MakeScalar(1).WithType(node.version() < 10 ? x.type() : kBool), x.shape())};
}

DatumList Identity(Node& node) {
  if (node.input_count() != 1) ThrowInvalidInput("expected 1 input, got {}", node.input_count());
  return node.AllInputs();
}

constexpr Operator kConstantOperators[] = {
    {"BitCast", 26, BitCast},
    {"Cast", 1, CastV1},
    {"Cast", 6, [](Node& node) { return CastTo(node, node.Type("to")); }},
    {"CastLike", 15, [](Node& node) { return CastTo(node, node.Input(1).type()); }},
    {"Constant", 1, Constant},
    {"ConstantOfShape", 9, ConstantOfShape},
    {"Dropout", 1, Dropout},
    {"EyeLike", 9, EyeLike},
    {"Identity", 1, Identity},
    {"Range", 11, LowerRange},
    {"Shape", 1, LowerShape},
    {"Size", 1, LowerSize},
};

}  // namespace

OperatorList GetConstantOperators() { return kConstantOperators; }

}  // namespace oi::ops
