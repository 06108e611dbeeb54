// The encoders and decoders that constant_file.cc dispatches to.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "tensor/tensor.h"

namespace oi {

// Chunked byte streams. A source's chunk is valid until the next call, and empty only at the end.
using ByteSink = std::function<void(std::string_view)>;
using ByteSource = std::function<std::string_view()>;

// Calls `visit` with the cells in row-major order, in blocks of up to 8192.
void ForEachBlock(const Array& cells, const std::function<void(std::span<const double>)>& visit);

void WriteJson(const Tensor& tensor, const ByteSink& sink);
Array ReadJson(const ByteSource& source, const TensorType& type);

void WriteBinary(const Tensor& tensor, const ByteSink& sink);
Array ReadBinary(std::string_view bytes, const TensorType& type);

// Returns a source of the decompressed contents of `frame`.
ByteSource MakeLz4Source(std::string_view frame);

}  // namespace oi
