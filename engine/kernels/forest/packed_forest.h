#pragma once

#include <memory>
#include <string>

#include "engine/kernels/forest/kernel.h"
#include "engine/simd.h"
#include "expression/forest.h"

namespace oi {

// A forest packed for any row count: it has a kernel for small batches, and optionally one for
// large batches.
class PackedForest {
 public:
  // `max_rows` is the maximum row count of a call to Score().
  PackedForest(std::shared_ptr<const Forest> forest, const ForestLayout& layout, SimdTarget simd,
               int64_t max_rows);

  // Returns the profile label, such as "forest (walk; rows in lanes from 7 rows)".
  std::string FormatProfileLabel() const;

  size_t scratch_bytes() const;
  void Score(const ForestRows& rows, void* scratch) const;

 private:
  ForestLayout layout_;
  std::unique_ptr<ForestKernel> small_batch_kernel_;
  std::unique_ptr<ForestKernel> large_batch_kernel_;
  int64_t min_large_batch_rows_ = INT64_MAX;
};

}  // namespace oi
