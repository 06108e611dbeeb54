#include "bench/compare/workload.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <new>
#include <random>
#include <utility>

namespace bench {
namespace {

using onnx_import::Port;
using onnx_import::Tensor;

// Sets each feature of `row` to a random interpolation of its values in two random sample rows, so
// that the branch predictor cannot learn a forest's paths. Two integers may be category codes, and
// are not interpolated.
void InterpolateSamples(std::span<const float> samples, std::span<float> row,
                        std::mt19937& random) {
  const size_t sample_count = samples.size() / row.size();
  for (size_t i = 0; i < row.size(); ++i) {
    const float from = samples[random() % sample_count * row.size() + i];
    const float to = samples[random() % sample_count * row.size() + i];
    const bool keep_first =
        (from == std::floor(from) && to == std::floor(to)) || !std::isfinite(to);
    row[i] = keep_first ? from : std::lerp(from, to, static_cast<float>(random() % 1024) / 1024);
  }
}

}  // namespace

std::shared_ptr<std::byte> AllocateBuffer(size_t bytes) {
  static constexpr std::align_val_t kCacheLine{64};
  return {static_cast<std::byte*>(::operator new(bytes, kCacheLine)),
          [](std::byte* memory) { ::operator delete(memory, kCacheLine); }};
}

size_t GetRowBytes(const Port& port) { return port.size * GetElementBytes(port.type); }

Workload::Workload(std::span<const Port> ports, onnx_import::Tensors samples,
                   size_t synthetic_document_count)
    : ports_(ports.begin(), ports.end()),
      samples_(std::move(samples)),
      document_count_(synthetic_document_count) {
  const auto count_rows = [&](const Port& port) {
    return samples_.at(port.name).elements().size / std::max<size_t>(port.size, 1);
  };
  for (const Port& port : ports_)
    document_count_ = std::max({document_count_, count_rows(port), size_t{1}});

  std::mt19937 random(1);
  for (const Port& port : ports_) {
    const Tensor& sample = samples_.at(port.name);
    const size_t bytes = GetRowBytes(port);
    std::byte* buffer =
        input_buffers_.emplace_back(AllocateBuffer((document_count_ + kMaxBatchSize) * bytes))
            .get();
    for (size_t i = 0; bytes > 0 && i < document_count_ + kMaxBatchSize; ++i) {
      std::byte* row = buffer + i * bytes;
      if (i >= document_count_) {
        std::memcpy(row, row - document_count_ * bytes, bytes);
      } else if (synthetic_document_count > 0 && !port.per_query && !sample.span<float>().empty()) {
        InterpolateSamples(sample.span<float>(), {reinterpret_cast<float*>(row), port.size},
                           random);
      } else {
        const size_t source_row = port.per_query ? 0 : i % count_rows(port);
        std::memcpy(row, static_cast<const std::byte*>(sample.elements().data) + source_row * bytes,
                    bytes);
      }
    }
  }
}

std::vector<Tensor> Workload::CopyDocuments() const {
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < ports_.size(); ++i) {
    const Port& port = ports_[i];
    const onnx_import::Input rows(port.type, GetRows(i, 0), document_count_ * port.size);
    tensors.push_back(Tensor::Copy(rows, port.GetBatchShape(document_count_), port.name).value());
  }
  return tensors;
}

}  // namespace bench
