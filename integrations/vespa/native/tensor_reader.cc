#include "integrations/vespa/native/tensor_reader.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "integrations/vespa/native/failure.h"

namespace oi::vespa {
namespace {

constexpr uint32_t kDenseDoubleFormat = 2;
constexpr uint32_t kDenseTypedFormat = 6;  // Followed by one of the cell types below.
constexpr uint32_t kDoubleCells = 0;
constexpr uint32_t kFloatCells = 1;
constexpr uint32_t kBFloat16Cells = 2;
constexpr uint32_t kInt8Cells = 3;

template <typename Bits>
Bits LoadBigEndian(const std::byte* bytes) {
  static_assert(std::endian::native == std::endian::little);
  Bits bits = 0;
  std::memcpy(&bits, bytes, sizeof bits);
  return std::byteswap(bits);
}

}  // namespace

const std::byte* TensorReader::ReadBytes(size_t count) {
  if (count > bytes_.size()) ThrowInvalidInput("the tensor's encoding is truncated");
  const std::byte* first = bytes_.data();
  bytes_ = bytes_.subspan(count);
  return first;
}

// One byte, or four if the highest bit is set.
uint32_t TensorReader::ReadCompressedInteger() {
  const std::byte* first = ReadBytes(1);
  if (*first < std::byte{0x80}) return std::to_integer<uint32_t>(*first);
  ReadBytes(3);
  return LoadBigEndian<uint32_t>(first) & 0x7fff'ffffU;
}

template <typename Bits, typename Decode>
void TensorReader::ReadCells(size_t count, std::vector<double>& cells, Decode decode) {
  const std::byte* bytes = ReadBytes(count * sizeof(Bits));
  cells.resize(count);
  for (size_t i = 0; i < count; ++i) {
    cells[i] = decode(LoadBigEndian<Bits>(bytes + (i * sizeof(Bits))));
  }
}

void TensorReader::Read(DenseTensor& tensor) {
  const uint32_t format = ReadCompressedInteger();
  if (format != kDenseDoubleFormat && format != kDenseTypedFormat) {
    ThrowInvalidInput("expected a number or a dense tensor, got a tensor with mapped dimensions");
  }
  const uint32_t cell_type = format == kDenseTypedFormat ? ReadCompressedInteger() : kDoubleCells;
  tensor.shape.clear();
  size_t count = 1;
  for (uint32_t rank = ReadCompressedInteger(); rank > 0; --rank) {
    ReadBytes(ReadCompressedInteger());  // The dimension's name.
    const uint32_t size = ReadCompressedInteger();
    tensor.shape.push_back(size);
    count = std::min(count * size, bytes_.size() + 1);  // Saturates, so that it cannot overflow.
  }
  switch (cell_type) {
    case kDoubleCells:
      return ReadCells<uint64_t>(count, tensor.cells,
                                 [](uint64_t bits) { return std::bit_cast<double>(bits); });
    case kFloatCells:
      return ReadCells<uint32_t>(count, tensor.cells,
                                 [](uint32_t bits) { return std::bit_cast<float>(bits); });
    case kBFloat16Cells:
      return ReadCells<uint16_t>(count, tensor.cells,
                                 [](uint32_t bits) { return std::bit_cast<float>(bits << 16U); });
    case kInt8Cells:
      return ReadCells<int8_t>(count, tensor.cells, [](int8_t value) { return value; });
    default:
      ThrowInvalidInput("unknown cell type {}", cell_type);
  }
}

}  // namespace oi::vespa
