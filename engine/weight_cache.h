#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "tensor/array.h"

namespace oi {

// Shares packed weights between plans, such as those of one model at several sequence lengths. It
// stores only weak references, and is thread-safe.
class WeightCache {
 public:
  using Packed = std::shared_ptr<const void>;

  // Returns the live entry for the contents of `weights` and `format`, or else the result of
  // `pack`.
  Packed GetOrPack(const Array& weights, std::string_view format,
                   const std::function<Packed()>& pack);

  // The total size of the hashed contents. A buffer is hashed once while it is alive.
  int64_t GetHashedBytes() const;

 private:
  struct ContentHash {
    std::weak_ptr<const void> buffer;  // While it is alive, its address identifies the contents.
    std::string hash;
  };

  std::string ComputeFingerprint(const Array& weights);

  mutable std::mutex mutex_;
  std::map<std::pair<uintptr_t, int64_t>, ContentHash> hashes_;  // By address and size in bytes.
  int64_t hashed_bytes_ = 0;
  size_t next_cleanup_size_ = 0;
  std::map<std::string, std::weak_ptr<const void>> packed_;
};

}  // namespace oi
