#include "engine/steps/join/key_table.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace oi {

KeyTable::KeyTable(std::span<const std::vector<double>> columns)
    : width_(columns.size()), row_count_(columns[0].size()) {
  if (width_ == 1 &&
      std::ranges::equal(columns[0], std::views::iota(0U, static_cast<uint32_t>(row_count_))))
    return;

  // At most half of the buckets are used, so most probes that match no key read no entry.
  const int bucket_bits = std::bit_width(row_count_) + 1;
  bucket_shift_ = 64 - bucket_bits;
  bucket_starts_.resize((size_t{1} << bucket_bits) + 1);
  std::vector<double> entry(width_ + 1);
  const auto load_entry = [&](size_t row) {
    for (size_t i = 0; i < width_; ++i) entry[i] = columns[i][row];
    entry[width_] = static_cast<double>(row);
    return ComputeBucket(entry.data());
  };

  // A counting sort, which fills each bucket from its end.
  for (size_t row = 0; row < row_count_; ++row) ++bucket_starts_[load_entry(row)];
  std::partial_sum(bucket_starts_.begin(), bucket_starts_.end(), bucket_starts_.begin());
  entries_.resize(row_count_ * entry.size());
  for (size_t row = row_count_; row-- > 0;) {
    const size_t index = --bucket_starts_[load_entry(row)];
    std::ranges::copy(entry, &entries_[index * entry.size()]);
  }
}

}  // namespace oi
