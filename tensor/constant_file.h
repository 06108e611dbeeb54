// Vespa's file formats for constant tensors.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/files.h"
#include "tensor/tensor.h"

namespace oi {

enum class ConstantFormat : uint8_t {
  kJson,     // {"type": ..., "values": [[...], ...]}
  kJsonLz4,  // kJson in an LZ4 frame.
  kBinary,   // Vespa's typed binary format.
};

// ".json", ".json.lz4" or ".tbf". Vespa detects the format by this extension.
std::string_view GetFileExtension(ConstantFormat format);
ConstantFormat DetectConstantFormat(const Path& path);

// Streams the cells in blocks, so a strided view is never materialized. Throws for a scalar.
void WriteConstant(const Tensor& tensor, ConstantFormat format, FileWriter& file);

// Throws unless `bytes` contains exactly the cells of `type`.
Tensor ReadConstant(std::string_view bytes, ConstantFormat format, const TensorType& type,
                    const Limits& limits = {});

}  // namespace oi
