#include "engine/planner/arena.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "engine/step.h"

namespace oi {
namespace {

// A best-fit offset allocator that coalesces adjacent free ranges.
class OffsetAllocator {
 public:
  size_t size() const { return size_; }

  size_t Allocate(size_t bytes) {
    size_t start = size_;
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      start = fit->second;
    } else if (!free_.empty() && GetRangeEnd(*free_.rbegin()) == size_) {
      start = free_.rbegin()->first;
    }
    const size_t free_bytes = start == size_ ? 0 : RemoveFreeRange(start);
    if (free_bytes > bytes) InsertFreeRange(start + bytes, free_bytes - bytes);
    size_ = std::max(size_, start + bytes);
    return start;
  }

  void Free(size_t start, size_t bytes) {
    if (free_.contains(start + bytes)) bytes += RemoveFreeRange(start + bytes);
    const auto after = free_.lower_bound(start);
    if (after != free_.begin() && GetRangeEnd(*std::prev(after)) == start) {
      start = std::prev(after)->first;
      bytes += RemoveFreeRange(start);
    }
    InsertFreeRange(start, bytes);
  }

 private:
  static size_t GetRangeEnd(const std::pair<const size_t, size_t>& range) {
    return range.first + range.second;
  }

  void InsertFreeRange(size_t start, size_t bytes) {
    free_.emplace(start, bytes);
    by_size_.emplace(bytes, start);
  }

  size_t RemoveFreeRange(size_t start) {
    const size_t bytes = free_.extract(start).mapped();
    by_size_.erase({bytes, start});
    return bytes;
  }

  size_t size_ = 0;
  std::map<size_t, size_t> free_;  // Maps the start of each free range to its size.
  std::set<std::pair<size_t, size_t>> by_size_;
};

}  // namespace

size_t AssignArenaOffsets(std::span<Lifetime* const> lifetimes) {
  std::vector<Lifetime*> by_start(lifetimes.begin(), lifetimes.end());
  std::vector by_end = by_start;
  std::ranges::stable_sort(by_start, {}, &Lifetime::first);
  std::ranges::stable_sort(by_end, {}, &Lifetime::last);
  OffsetAllocator allocator;
  auto next_to_end = by_end.begin();
  for (Lifetime* lifetime : by_start) {
    for (; (*next_to_end)->last < lifetime->first; ++next_to_end) {
      allocator.Free((*next_to_end)->offset, RoundUpToOddCacheLines((*next_to_end)->bytes));
    }
    lifetime->offset = allocator.Allocate(RoundUpToOddCacheLines(lifetime->bytes));
  }
  return allocator.size();
}

}  // namespace oi
