// Converts between Vespa's cells and ONNX's elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "onnx_import/c_api.h"

namespace oi::vespa {

// Whether Vespa's cells can be converted to and from `type`.
bool IsNumeric(OnnxImportElementType type);

// Whether Vespa stores elements of `type` in floats, rather than in doubles.
bool HasFloatCells(OnnxImportElementType type);

// Converts all elements of `tensor`, whose type must be numeric. `Cell` is float or double.
template <typename Cell>
void ConvertToCells(const OnnxImportTensor& tensor, Cell* cells);

// The elements of one input, for one or more documents.
class InputBuffer {
 public:
  InputBuffer(OnnxImportElementType type, size_t document_count)
      : type_(type), document_count_(document_count) {}

  // Appends one document. Truncates towards zero for an integer type, as Vespa does, and throws a
  // Failure if a cell is outside the type's range.
  void Append(std::span<const int64_t> shape, std::span<const double> cells);

  OnnxImportTensor GetTensor();

 private:
  OnnxImportElementType type_;
  size_t document_count_;
  std::vector<std::byte> bytes_;
  std::vector<int64_t> shapes_;  // `rank_` sizes for each document.
  size_t appended_count_ = 0;
  size_t rank_ = 0;
  bool has_different_shapes_ = false;
};

}  // namespace oi::vespa
