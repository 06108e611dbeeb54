// Packs low-bit values into words, and unpacks them. Both are radix conversions along one axis.
#include <bit>
#include <cmath>

#include "base/math.h"
#include "operations/lowering.h"

namespace oi::ops {
namespace {

using enum ElementType;

// Up to this bound, division in double never rounds a quotient up to an integer.
constexpr double kMaxGroupValue = 0x1p48;

// A group of `size` digits in base `radix` is encoded in `bits` bits.
struct GroupFormat {
  int64_t radix;
  int64_t size;
  int64_t bits;
};

GroupFormat ReadGroupFormat(Node& node) {
  if (node.HasAttribute("bits")) {
    const int64_t bits = node.Int("bits");
    if (bits < 1 || bits > 8)
      ThrowInvalidInput("attribute \"bits\" must be in [1, 8], got {}", bits);
    return {int64_t{1} << bits, 1, bits};
  }
  const int64_t radix = node.Int("radix");
  const int64_t size = node.Int("group_size");
  if (radix < 2 || radix > 256 || size < 1) {
    ThrowInvalidInput("expected a radix in [2, 256] and a positive group_size, got {} and {}",
                      radix, size);
  }
  const double count = std::pow(radix, size);
  if (count > kMaxGroupValue) {
    ThrowUnsupported(
        "a group of {} digits in radix {} exceeds 48 bits, so precision could be lost; use a "
        "smaller group_size",
        size, radix);
  }
  return {radix, size, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(count) - 1))};
}

// 1, radix, radix^2, ...
Value MakeRadixPowers(const Value& like, int64_t radix, int64_t count) {
  std::vector<double> values = {1};
  while (std::ssize(values) < count) values.push_back(values.back() * static_cast<double>(radix));
  return Value::FromNumbers(like.context(), kDouble, {count}, values);
}

// Expands each element to its `count` lowest digits along the last axis, least significant first.
Value SplitIntoDigits(const Value& x, int64_t radix, int64_t count) {
  const Value shifted = Floor(Unsqueeze(x, -1) / MakeRadixPowers(x, radix, count));
  return MergeAxes(TruncatedMod(shifted, static_cast<double>(radix)), x.rank() - 1, x.rank() + 1);
}

// The inverse of SplitIntoDigits. The last group of digits is zero-padded.
Value CombineDigits(const Value& x, int64_t radix, int64_t count) {
  SizeList shape = x.shape();
  shape.back() = CeilDiv(x.size(-1), count);
  const Value padded = Pad(x, -1, 0, shape.back() * count - x.size(-1), 0);
  shape.push_back(count);
  return Squeeze(Dot(Reshape(padded, shape), MakeRadixPowers(x, radix, count), -1), -1);
}

int64_t GetWordBits(ElementType type) {
  if (type != kUint8 && type != kUint32)
    ThrowInvalidInput("the packed type must be uint8 or uint32, got {}", ToString(type));
  return GetElementInfo(type).bits;
}

Value Pack(Node& node) {
  const int axis = node.Axis("axis", node.Input(0), -1);
  const ElementType word_type = node.Type("output_type", kUint8);
  const GroupFormat group = ReadGroupFormat(node);
  const Value data =
      Convert(MoveAxis(node.Input(0).ExpectType(kUint8, "the input"), axis, -1), kDouble);
  data.Require(0, static_cast<double>(group.radix - 1), "a code is too large to be packed");
  const Value bits = SplitIntoDigits(CombineDigits(data, group.radix, group.size), 2, group.bits);
  return MoveAxis(Convert(CombineDigits(bits, 2, GetWordBits(word_type)), word_type), -1, axis);
}

Value Unpack(Node& node) {
  const Value& words = node.Input(0);
  const int axis = node.Axis("axis", words, -1);
  const GroupFormat group = ReadGroupFormat(node);
  const int64_t word_bits = GetWordBits(words.type());
  const int64_t count = CountCells({node.Input(1).KnownInt()});
  const int64_t word_count = CeilDiv(CeilDiv(count, group.size) * group.bits, word_bits);
  if (words.size(axis) != word_count) {
    ThrowInvalidInput("{} packed values require {} words, got {}", count, word_count,
                      words.size(axis));
  }
  const Value bits = SplitIntoDigits(Convert(MoveAxis(words, axis, -1), kDouble), 2, word_bits);
  const Value data = SplitIntoDigits(CombineDigits(bits, 2, group.bits), group.radix, group.size);
  return MoveAxis(Convert(Slice(data, -1, 0, count), kUint8), -1, axis);
}

constexpr Operator kBitPackingOperators[] = {
    {"DequantizePacked", 29,
     "GGUF's block formats are not supported; export the model with DequantizeLinear or "
     "MatMulNBits"},
    {"Pack", 29, Pack},
    {"Unpack", 29, Unpack},
};

}  // namespace

OperatorList GetBitPackingOperators() { return kBitPackingOperators; }

}  // namespace oi::ops
