// Decodes Vespa's binary tensor format. Match features arrive from the content nodes in it, so the
// Java layer passes their bytes on, and encodes every other value in the same way.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace oi::vespa {

// A dense tensor. Its axes are in the alphabetical order of their names. A scalar has no axis.
struct DenseTensor {
  std::vector<int64_t> shape;
  std::vector<double> cells;
};

// Reads consecutive tensors from `bytes`.
class TensorReader {
 public:
  explicit TensorReader(std::span<const std::byte> bytes) : bytes_(bytes) {}

  // Reuses the memory of `tensor`. Throws a Failure unless the next tensor is dense.
  void Read(DenseTensor& tensor);

 private:
  const std::byte* ReadBytes(size_t count);
  uint32_t ReadCompressedInteger();
  template <typename Bits, typename Decode>
  void ReadCells(size_t count, std::vector<double>& cells, Decode decode);

  std::span<const std::byte> bytes_;
};

}  // namespace oi::vespa
