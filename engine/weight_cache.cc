#include "engine/weight_cache.h"

#include <xxhash.h>

#include "absl/strings/str_cat.h"
#include "tensor/quantized_matrix.h"

namespace oi {

// An import folds its own constants, so the key depends on the contents, not on the address.
std::string WeightCache::ComputeFingerprint(const Array& weights) {
  std::string fingerprint = absl::StrCat(ToString(weights.cell()), ToString(weights.shape()),
                                         ToString(weights.strides()));
  if (const QuantizedMatrix* matrix = weights.quantized()) {
    return absl::StrCat(fingerprint, weights.quantized_offset(),
                        matrix->is_signed ? " int" : " uint", matrix->bits, " ", matrix->columns,
                        " ", matrix->block_rows, " ", matrix->block_columns, " (",
                        ComputeFingerprint(matrix->bytes), " - ",
                        matrix->zero_points ? ComputeFingerprint(*matrix->zero_points) : "", ") * ",
                        matrix->scales ? ComputeFingerprint(*matrix->scales) : "");
  }
  int64_t first = 0;
  int64_t last = 0;
  for (size_t axis = 0; axis < weights.shape().size(); ++axis) {
    const int64_t max_offset = weights.strides()[axis] * (weights.shape()[axis] - 1);
    (max_offset < 0 ? first : last) += max_offset;
  }
  const auto cell_bytes = static_cast<int64_t>(GetCellBytes(weights.cell()));
  const char* start = static_cast<const char*>(weights.data()) + first * cell_bytes;
  const int64_t byte_count = (last - first + 1) * cell_bytes;
  ContentHash& entry = hashes_[{reinterpret_cast<uintptr_t>(start), byte_count}];
  if (entry.buffer.expired()) {
    const XXH128_hash_t hash = XXH3_128bits(start, byte_count);
    entry = {weights.buffer(), absl::StrCat(hash.high64, ":", hash.low64)};
    hashed_bytes_ += byte_count;
  }
  return fingerprint + entry.hash;
}

WeightCache::Packed WeightCache::GetOrPack(const Array& weights, std::string_view format,
                                           const std::function<Packed()>& pack) {
  const std::scoped_lock lock(mutex_);
  if (hashes_.size() + packed_.size() >= next_cleanup_size_) {
    std::erase_if(hashes_, [](const auto& entry) { return entry.second.buffer.expired(); });
    std::erase_if(packed_, [](const auto& entry) { return entry.second.expired(); });
    next_cleanup_size_ = 2 * (hashes_.size() + packed_.size());
  }
  const std::string key = (ComputeFingerprint(weights) + " ").append(format);
  Packed packed = packed_[key].lock();
  if (packed == nullptr) {
    packed = pack();
    packed_[key] = packed;
  }
  return packed;
}

int64_t WeightCache::GetHashedBytes() const {
  const std::scoped_lock lock(mutex_);
  return hashed_bytes_;
}

}  // namespace oi
