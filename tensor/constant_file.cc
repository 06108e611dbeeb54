#include "tensor/constant_file.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "tensor/constant_file/formats.h"
#include "tensor/loop_nest.h"

namespace oi {
namespace {

using enum ConstantFormat;

void RequireNonScalar(const TensorType& type) {
  if (type.is_scalar()) {
    ThrowInvalidInput("Vespa cannot load a scalar from a file; inline it in the expression");
  }
}

// An upper bound on the cell count of a file of `file_bytes`, to check before allocating memory.
int64_t GetMaxCellCount(int64_t file_bytes, ConstantFormat format) {
  constexpr int64_t kMaxLz4Ratio = 255;
  return format == kJsonLz4 ? file_bytes * kMaxLz4Ratio : file_bytes;
}

}  // namespace

std::string_view GetFileExtension(ConstantFormat format) {
  if (format == kBinary) return ".tbf";
  return format == kJson ? ".json" : ".json.lz4";
}

ConstantFormat DetectConstantFormat(const Path& path) {
  for (const ConstantFormat format : {kJson, kJsonLz4, kBinary}) {
    if (path.native().ends_with(GetFileExtension(format))) return format;
  }
  ThrowFileError(path, "the name of a constant file must end with .json, .json.lz4 or .tbf",
                 ErrorCode::kInvalidInput);
}

void ForEachBlock(const Array& cells, const std::function<void(std::span<const double>)>& visit) {
  std::vector<double> block(std::min<int64_t>(cells.size(), 8192));
  int64_t filled = 0;
  for (RowIterator row(cells.shape(), {cells.strides()}); !row.done(); row.Next()) {
    for (int64_t start = 0; start < row.length();) {
      const int64_t count = std::min(row.length() - start, std::ssize(block) - filled);
      LoadCells(cells.cell(), cells.data(), row.offset(0) + start * row.stride(0), row.stride(0),
                std::span(block).subspan(filled, count));
      start += count;
      filled = (filled + count) % std::ssize(block);
      if (filled == 0) visit(block);
    }
  }
  if (filled > 0) visit(std::span(block).first(filled));
}

void WriteConstant(const Tensor& tensor, ConstantFormat format, FileWriter& file) {
  RequireNonScalar(tensor.type);
  const ByteSink sink = [&](std::string_view bytes) { file.Write(bytes); };
  if (format == kBinary) return WriteBinary(tensor, sink);
  if (format == kJson) return WriteJson(tensor, sink);
  ThrowError(ErrorCode::kInternal, "a .json.lz4 constant can only be read");
}

Tensor ReadConstant(std::string_view bytes, ConstantFormat format, const TensorType& type,
                    const Limits& limits) {
  RequireNonScalar(type);
  const int64_t cell_count = CountCells(type.shape());
  limits.Check(&Limits::rank, std::ssize(type.dimensions()));
  limits.Check(&Limits::cells, cell_count);
  if (cell_count > GetMaxCellCount(std::ssize(bytes), format)) {
    ThrowInvalidInput("the file is too short for a {}: it has {} bytes", ToString(type),
                      bytes.size());
  }
  if (format == kBinary) return {type, ReadBinary(bytes, type)};
  if (format == kJson) return {type, ReadJson([&] { return std::exchange(bytes, {}); }, type)};

  const ByteSource decompress = MakeLz4Source(bytes);
  int64_t decompressed_bytes = 0;
  const ByteSource limited_source = [&] {
    const std::string_view chunk = decompress();
    limits.Check(&Limits::file_bytes, decompressed_bytes += std::ssize(chunk));
    return chunk;
  };
  return {type, ReadJson(limited_source, type)};
}

}  // namespace oi
