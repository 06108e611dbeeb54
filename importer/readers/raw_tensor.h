// The raw tensor encoding of both file formats: little-endian, with sub-byte elements bit-packed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/limits.h"
#include "operations/model.h"

namespace oi {

// `type` is a TensorProto.DataType. The data is `strings` for a string tensor, and otherwise
// `bytes`, which are adopted without a copy if the element type is also a cell type.
OnnxTensor MakeTensor(std::string name, int64_t type, const Shape& shape, std::string bytes,
                      std::vector<std::string> strings, const Limits& limits);

// Returns a tensor of zeros with `values` at `indices`, which are row-major offsets or rows of
// coordinates. The caller limits the total cell count of a file's sparse tensors.
OnnxTensor Densify(const OnnxTensor& values, const OnnxTensor& indices, const Shape& shape,
                   const Limits& limits);

int64_t ComputeRawSize(ElementType type, const Shape& shape);
std::string EncodeRawBytes(const OnnxTensor& tensor);

// Concatenates the low `bits` bits of each element, least significant bit first.
std::string PackBits(std::string_view elements, int bits);

// "ai.onnx" and "" name the same domain. A Model uses "".
inline std::string NormalizeDomain(std::string name) {
  return name == "ai.onnx" ? "" : std::move(name);
}

}  // namespace oi
