// Vespa's typed binary format: a format tag, the cell type unless it is double, the dimensions, and
// big-endian cells.
#include <algorithm>
#include <bit>
#include <cstring>
#include <string>

#include "base/error.h"
#include "tensor/constant_file/formats.h"

namespace oi {
namespace {

// Encodes `count` in one byte if it is below 128, and otherwise in four with the high bit set.
void AppendCount(std::string& bytes, int64_t count) {
  if (count < 0x80) return bytes.push_back(static_cast<char>(count));
  if (count >> 31 != 0) {
    ThrowUnsupported("a dimension in a .tbf file must have fewer than 2^31 cells, got {}", count);
  }
  for (const int shift : {24, 16, 8, 0}) {
    bytes.push_back(static_cast<char>((count | 0x80000000) >> shift));
  }
}

std::string EncodeHeader(const TensorType& type) {
  constexpr int kDense = 2;
  constexpr int kHasCellType = 4;
  std::string header;
  AppendCount(header, type.cell() == CellType::kDouble ? kDense : kDense | kHasCellType);
  // The values of CellType equal the format's cell type IDs.
  if (type.cell() != CellType::kDouble) AppendCount(header, static_cast<int>(type.cell()));
  AppendCount(header, std::ssize(type.dimensions()));
  for (const Dimension& dimension : type.dimensions()) {
    AppendCount(header, std::ssize(dimension.name));
    header += dimension.name;
    AppendCount(header, dimension.size);
  }
  return header;
}

// Converts cells of `width` bytes between native and big-endian byte order, in either direction.
void ConvertByteOrder(std::span<char> cells, size_t width) {
  if constexpr (std::endian::native == std::endian::big) return;
  for (auto cell = cells.begin(); cell != cells.end(); cell += width) {
    std::reverse(cell, cell + width);
  }
}

}  // namespace

void WriteBinary(const Tensor& tensor, const ByteSink& sink) {
  sink(EncodeHeader(tensor.type));
  const CellType cell = tensor.type.cell();
  std::vector<double> storage;  // Aligned for every cell type.
  ForEachBlock(tensor.cells, [&](std::span<const double> values) {
    storage.resize(values.size());
    StoreCells(cell, values, storage.data(), 0, 1);
    const std::span bytes(reinterpret_cast<char*>(storage.data()),
                          values.size() * GetCellBytes(cell));
    ConvertByteOrder(bytes, GetCellBytes(cell));
    sink({bytes.data(), bytes.size()});
  });
}

Array ReadBinary(std::string_view bytes, const TensorType& type) {
  const std::string header = EncodeHeader(type);
  if (!bytes.starts_with(header)) {
    ThrowInvalidInput("the .tbf header does not match the expected type {}", ToString(type));
  }
  bytes.remove_prefix(header.size());
  const size_t width = GetCellBytes(type.cell());
  if (const size_t expected = CountCells(type.shape()) * width; bytes.size() != expected) {
    ThrowInvalidInput("expected {} bytes of cells for a {}, got {}", expected, ToString(type),
                      bytes.size());
  }
  return Array::Build(type.cell(), type.shape(), [&](void* cells) {
    std::memcpy(cells, bytes.data(), bytes.size());
    ConvertByteOrder({static_cast<char*>(cells), bytes.size()}, width);
  });
}

}  // namespace oi
