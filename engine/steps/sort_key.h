#pragma once

#include <cmath>
#include <cstdint>

#include "expression/value_range.h"

namespace oi {

// A cell of the axis that a SortRankOp sorts. Ties are broken by index, which makes a sort stable
// without std::stable_sort's allocation.
class SortKey {
 public:
  SortKey() = default;

  // `sign` is 1 for an ascending sort, and -1 for a descending one.
  SortKey(double cell, int64_t index, int sign)
      : value_(sign * (std::isnan(cell) ? kInfinity : cell)),
        tie_breaker_(std::isnan(cell) ? index + sign * kNanOffset : index) {}

  // The cell multiplied by `sign`. A NaN counts as infinity.
  double value() const { return value_; }
  int64_t index() const { return tie_breaker_ & (kNanOffset - 1); }

  bool operator<(const SortKey& other) const {
    return value_ != other.value_ ? value_ < other.value_ : tie_breaker_ < other.tie_breaker_;
  }

 private:
  // Orders a NaN beyond the infinities.
  static constexpr int64_t kNanOffset = int64_t{1} << 62;

  double value_ = 0;
  int64_t tie_breaker_ = 0;
};

}  // namespace oi
