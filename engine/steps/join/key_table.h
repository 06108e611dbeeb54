#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace oi {

// Finds the rows of a constant table of keys that equal a tuple, by `==` on doubles.
class KeyTable {
 public:
  // `columns[i][row]` is component i of a row's key. All columns have the same size.
  explicit KeyTable(std::span<const std::vector<double>> columns);

  // Calls `visit(row)` for each row that equals `tuple`, in ascending order.
  template <typename Visitor>
  void ForEachMatch(const double* tuple, const Visitor& visit) const {
    if (bucket_starts_.empty()) {
      const double index = tuple[0];
      if (!(index >= 0 && index < static_cast<double>(row_count_))) return;
      if (const auto row = static_cast<int64_t>(index); static_cast<double>(row) == index)
        visit(row);
      return;
    }
    const uint64_t bucket = ComputeBucket(tuple);
    for (size_t i = bucket_starts_[bucket]; i < bucket_starts_[bucket + 1]; ++i) {
      const double* entry = &entries_[i * (width_ + 1)];
      size_t component = 0;
      while (component < width_ && entry[component] == tuple[component]) ++component;
      if (component == width_) visit(static_cast<int64_t>(entry[width_]));
    }
  }

 private:
  uint64_t ComputeBucket(const double* tuple) const {
    constexpr uint64_t kMultiplier = 0x9e3779b97f4a7c15;  // 2^64 divided by the golden ratio.
    uint64_t hash = 0;
    for (size_t i = 0; i < width_; ++i) {
      // Adding 0 maps -0 to 0. A small integer has its information in the high bits, which a
      // multiplication alone would not spread.
      hash ^= std::bit_cast<uint64_t>(tuple[i] + 0.0);
      hash = (hash ^ (hash >> 32)) * kMultiplier;
    }
    return hash >> bucket_shift_;
  }

  size_t width_;
  size_t row_count_;
  int bucket_shift_ = 0;
  // Indexes of entries. Empty if the key of each row is the row's index.
  std::vector<uint32_t> bucket_starts_;
  std::vector<double> entries_;  // Sorted by bucket. Each is a key followed by its row.
};

}  // namespace oi
