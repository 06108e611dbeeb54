#pragma once

#include <cstdint>

#include "base/limits.h"

namespace oi {

// Counts the work of an import against Limits::work. One unit is about one addition.
class WorkBudget {
 public:
  // The cost of storing one cell, which is slower than an addition. With the default limit, this
  // value bounds all stored doubles to 1 GiB.
  static constexpr int64_t kWorkPerCell = 4;

  explicit WorkBudget(const Limits& limits) : limits_(limits) {}

  const Limits& limits() const { return limits_; }

  // Throws, and consumes nothing, if the total would exceed Limits::work.
  void Consume(int64_t work) {
    limits_.Check(&Limits::work, consumed_ + work);
    consumed_ += work;
  }

  // Adds budget for kFreeWeightPasses passes over weights that were read from a file, so that
  // Limits::work does not bound the size of a model's weights.
  void CreditWeights(int64_t cell_count) {
    consumed_ -= kFreeWeightPasses * kWorkPerCell * cell_count;
  }

 private:
  static constexpr int64_t kFreeWeightPasses = 16;

  Limits limits_;
  int64_t consumed_ = 0;  // Net of credits, so it may be negative.
};

}  // namespace oi
