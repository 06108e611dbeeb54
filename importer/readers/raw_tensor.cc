#include "importer/readers/raw_tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/math.h"
#include "base/strings.h"
#include "importer/tensor_file.h"
#include "tensor/quantized_matrix.h"
#include "tensor/vespa_strings.h"

namespace oi {
namespace {

static_assert(std::endian::native == std::endian::little);

// Returns the cell type with the same binary representation as `type`, if there is one.
std::optional<CellType> FindIdenticalCellType(ElementType type) {
  return ParseCellType(ToString(type));
}

// A 6-bit element may span two bytes. The last read relies on the null terminator of `packed`.
std::string UnpackBits(const std::string& packed, int bits, int64_t count) {
  std::string bytes(count, 0);
  for (int64_t i = 0; i < count; ++i) {
    uint16_t two_bytes = 0;
    std::memcpy(&two_bytes, &packed[i * bits / 8], 2);
    bytes[i] = static_cast<char>(two_bytes >> (i * bits % 8) & ((1 << bits) - 1));
  }
  return bytes;
}

void ConvertFloat16ToFloat(const std::string& bytes, float* cells) {
  for (size_t i = 0; i < bytes.size(); i += 2) {
    uint16_t half = 0;
    std::memcpy(&half, &bytes[i], 2);
    const uint32_t magnitude = half & 0x7fffU;
    // The exponent bias changes from 15 to 127, and the maximum exponent from 31 to 255.
    uint32_t bits = (magnitude << 13) + ((magnitude < 0x7c00 ? 112U : 224U) << 23);
    if (magnitude < 0x400) bits = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    *cells++ = std::bit_cast<float>(bits | (half & 0x8000U) << 16);
  }
}

Array DecodeCells(ElementType type, const Shape& shape, const std::string& bytes) {
  const CellType cell = GetComputeCellType(type);
  const int64_t count = CountCells(shape);
  return Array::Build(cell, shape, [&](void* cells) {
    if (type == ElementType::kFloat16)
      return ConvertFloat16ToFloat(bytes, static_cast<float*>(cells));
    std::array<double, 256> block;
    for (int64_t i = 0; i < count; i += block.size()) {
      const std::span<double> values(block.data(), std::min(std::ssize(block), count - i));
      DecodeElements(type, &bytes[i * GetElementBytes(type)], values);
      StoreCells(cell, values, cells, i, 1);
    }
  });
}

Array MakeCellArray(ElementType type, const Shape& shape, std::string bytes) {
  const int64_t expected_bytes = ComputeRawSize(type, shape);
  if (std::ssize(bytes) != expected_bytes) {
    ThrowInvalidInput("expected {} bytes for {}{}, got {} bytes of data", expected_bytes,
                      ToString(type), ToString(shape), bytes.size());
  }
  const auto adopt_bytes = [&](CellType cell, const Shape& cell_shape) {
    const auto owner = std::make_shared<const std::string>(std::move(bytes));
    return Array(cell, cell_shape, std::shared_ptr<const void>(owner, owner->data()));
  };
  if (const std::optional<CellType> cell = FindIdenticalCellType(type))
    return adopt_bytes(*cell, shape);
  const int bits = GetElementInfo(type).bits;
  if (IsInteger(type) && (bits == 4 || type == ElementType::kUint8) &&
      CountCells(shape) >= kMinQuantizedCells) {
    return Array::FromQuantized(CellType::kFloat, shape,
                                {.bytes = adopt_bytes(CellType::kInt8, {expected_bytes}),
                                 .bits = bits,
                                 .is_signed = GetElementInfo(type).lowest < 0,
                                 .columns = CountCells(shape)});
  }
  if (bits < 8) bytes = UnpackBits(bytes, bits, CountCells(shape));
  return DecodeCells(type, shape, bytes);
}

Array HashStrings(const std::vector<std::string>& strings, const Shape& shape) {
  std::vector<double> hashes(strings.size());
  std::ranges::transform(strings, hashes.begin(), HashString);
  return Array::FromValues(CellType::kDouble, shape, hashes);
}

}  // namespace

std::vector<uint64_t> CopyWideIntegers(ElementType type, std::string_view bytes) {
  if (bytes.empty() || (type != ElementType::kInt64 && type != ElementType::kUint64)) return {};
  std::vector<uint64_t> integers(bytes.size() / 8);
  std::memcpy(integers.data(), bytes.data(), integers.size() * 8);
  const auto is_exact = [&](uint64_t bits) {
    const bool is_negative = type == ElementType::kInt64 && static_cast<int64_t>(bits) < 0;
    return (is_negative ? 0 - bits : bits) <= uint64_t{1} << 53;
  };
  if (std::ranges::all_of(integers, is_exact)) return {};
  return integers;
}

OnnxTensor MakeTensor(std::string name, int64_t type, const Shape& shape, std::string bytes,
                      std::vector<std::string> strings, const Limits& limits) {
  OnnxTensor tensor{.name = std::move(name), .strings = std::move(strings)};
  try {
    tensor.element = ElementTypeFromOnnx(type);
  } catch (const Error& error) {
    tensor.error_message = error.what();
    return tensor;
  }
  try {
    limits.Check(&Limits::rank, std::ssize(shape));
    limits.Check(&Limits::cells, CountCells(shape));
    if (CountCells(shape) * 8 == std::ssize(bytes)) {
      tensor.wide_integers = CopyWideIntegers(tensor.element, bytes);
    }
    tensor.cells = tensor.element == ElementType::kString
                       ? HashStrings(tensor.strings, shape)
                       : MakeCellArray(tensor.element, shape, std::move(bytes));
  } catch (const Error& error) {
    throw error.AddContext(ContextKind::kTensor, tensor.name);
  }
  return tensor;
}

OnnxTensor Densify(const OnnxTensor& values, const OnnxTensor& indices, const Shape& shape,
                   const Limits& limits) {
  if (!values.error_message.empty()) return values;
  const int64_t count = values.cells.size();
  const Shape bounds = indices.cells.shape().size() == 2 ? shape : Shape{CountCells(shape)};
  if (!IsInteger(indices.element) || indices.cells.size() != count * std::ssize(bounds)) {
    ThrowInvalidInput(
        "sparse tensor {}: expected {} integer indices for {} values, got {} of type {}",
        Quoted(values.name), count * std::ssize(bounds), count, indices.cells.size(),
        ToString(indices.element));
  }
  limits.Check(&Limits::rank, std::ssize(shape));

  OnnxTensor dense = values;
  dense.wide_integers.clear();
  const bool is_string = values.element == ElementType::kString;
  if (is_string) dense.strings.emplace_back();
  const double fill_value = is_string ? HashString("") : 0;
  const CellType cell = values.cells.cell();
  dense.cells = Array::Build(cell, shape, [&](void* cells) {
    CopyCells(Array::FromValues(cell, {}, {&fill_value, 1}).View(shape, Strides(shape.size())),
              cell, cells, ComputeRowMajorStrides(shape));
    for (int64_t i = 0, next = 0; i < count; ++i) {
      int64_t offset = 0;
      for (const int64_t bound : bounds) {
        const double index = indices.cells.LoadCell(next++);
        if (index < 0 || index >= static_cast<double>(bound)) {
          ThrowInvalidInput("sparse tensor {}: index {} is out of range [0, {})",
                            Quoted(values.name), index, bound);
        }
        offset = offset * bound + static_cast<int64_t>(index);
      }
      const double value = values.cells.LoadCell(i);
      StoreCells(cell, {&value, 1}, cells, offset, 1);
    }
  });
  return dense;
}

int64_t ComputeRawSize(ElementType type, const Shape& shape) {
  return CeilDiv(CountCells(shape) * GetElementInfo(type).bits, 8);
}

std::string EncodeRawBytes(const OnnxTensor& tensor) {
  const int64_t count = tensor.cells.size();
  if (!tensor.wide_integers.empty()) {
    return {reinterpret_cast<const char*>(tensor.wide_integers.data()),
            static_cast<size_t>(count) * 8};
  }
  std::string bytes(count * GetElementBytes(tensor.element), 0);
  EncodeElements(tensor.element, tensor.cells.ToDoubles(), bytes.data());
  if (const int bits = GetElementInfo(tensor.element).bits; bits < 8) bytes = PackBits(bytes, bits);
  return bytes;
}

std::string PackBits(std::string_view elements, int bits) {
  std::string packed;
  uint32_t pending = 0;
  int pending_bits = 0;
  for (const char element : elements) {
    pending |= (element & ((1U << bits) - 1)) << pending_bits;
    for (pending_bits += bits; pending_bits >= 8; pending_bits -= 8, pending >>= 8)
      packed += static_cast<char>(pending);
  }
  if (pending_bits > 0) packed += static_cast<char>(pending);
  return packed;
}

}  // namespace oi
