// The engine reads and writes run-time sizes through ports of their own (oi::Port::is_size), which
// follow the model's ports. The public API has Buffer::axis_sizes instead.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/error.h"
#include "expression/signature.h"
#include "onnx_import/buffer.h"

namespace onnx_import {

// The buffers of the size ports among a plan's inputs or outputs, for one chunk of documents.
class SizePorts {
 public:
  static constexpr size_t kChunkSize = 256;

  // `ports` must outlive this object.
  explicit SizePorts(std::span<const oi::Port> ports);

  // The buffer of a size port. Its address never changes.
  int64_t* data(size_t port_index) { return sizes_[port_index].data(); }

  // Selects the documents [first, first + count) of the call, and forgets all sizes.
  void StartChunk(size_t first, size_t count);

  // Copies the chunk's part of `axis_sizes`, which belongs to port `port_index`. Throws if a size
  // is out of bounds, or differs from that of another port with the same dimension.
  void LoadSizes(size_t port_index, std::span<const int64_t> axis_sizes, bool per_query);

  // The inverse of LoadSizes.
  void StoreSizes(size_t port_index, std::span<int64_t> axis_sizes) const;

  // Returns the number of elements that port `port_index` has in the chunk.
  size_t CountElements(size_t port_index) const;

 private:
  std::span<const oi::Port> ports_;
  std::vector<std::vector<int64_t>> sizes_;  // By port, then by document. 0 until it is loaded.
  size_t first_ = 0;
  size_t count_ = 0;
};

oi::Error MakeSizeBoundError(const std::string& dimension, int64_t size, int64_t max_size);

// Returns the axes of `port` whose size is a run-time value.
std::vector<size_t> GetDynamicAxes(const oi::Port& port);

}  // namespace onnx_import
