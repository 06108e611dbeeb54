#include "engine/kernels/forest/packed_forest.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/kernels/forest/row_parallel.h"
#include "engine/kernels/forest/traversal.h"
#include "engine/kernels/forest/tree_parallel.h"

namespace oi {
namespace {

constexpr int64_t kMaxLanes = 64;

}  // namespace

PackedForest::PackedForest(std::shared_ptr<const Forest> forest, const ForestLayout& layout,
                           SimdTarget simd, int64_t max_rows)
    : layout_(layout) {
  const ForestAnalysis analysis(std::move(forest), layout.feature_stride);
  const std::optional<QuantizedForest> quantized = QuantizeForest(analysis, layout.feature_type);
  if (quantized) small_batch_kernel_ = MakeTreeParallelKernel(*quantized, layout, simd);
  if (small_batch_kernel_ == nullptr ||
      small_batch_kernel_->EstimateCycles(1) > EstimateTraversalCycles(analysis)) {
    small_batch_kernel_ = MakeTraversalKernel(analysis, layout);
  }

  if (quantized && max_rows > 1)
    large_batch_kernel_ = MakeRowParallelKernel(*quantized, layout, simd);
  if (large_batch_kernel_ == nullptr) return;
  // A kernel that is not faster with all lanes in use is not faster for more rows either.
  for (int64_t rows = 1; rows <= std::min(max_rows, kMaxLanes); ++rows) {
    if (large_batch_kernel_->EstimateCycles(rows) < small_batch_kernel_->EstimateCycles(rows)) {
      min_large_batch_rows_ = rows;
      return;
    }
  }
  large_batch_kernel_ = nullptr;
}

std::string PackedForest::FormatProfileLabel() const {
  if (large_batch_kernel_ == nullptr)
    return absl::StrCat("forest (", small_batch_kernel_->name(), ")");
  return absl::StrCat("forest (", small_batch_kernel_->name(), "; ", large_batch_kernel_->name(),
                      " from ", min_large_batch_rows_, " rows)");
}

void PackedForest::Score(const ForestRows& rows, void* scratch) const {
  if (rows.count < min_large_batch_rows_) return small_batch_kernel_->Score(rows, scratch);

  // The remainder may have too few rows for the large-batch kernel to be faster.
  ForestRows remainder = rows;
  remainder.count = rows.count % kMaxLanes < min_large_batch_rows_ ? rows.count % kMaxLanes : 0;
  ForestRows main_rows = rows;
  main_rows.count -= remainder.count;
  large_batch_kernel_->Score(main_rows, scratch);
  if (remainder.count == 0) return;
  remainder.features = static_cast<const std::byte*>(rows.features) +
                       main_rows.count * rows.feature_row_stride *
                           static_cast<int64_t>(GetCellBytes(layout_.feature_type));
  remainder.scores = static_cast<std::byte*>(rows.scores) +
                     main_rows.count * rows.score_row_stride *
                         static_cast<int64_t>(GetCellBytes(layout_.score_type));
  small_batch_kernel_->Score(remainder, scratch);
}

size_t PackedForest::scratch_bytes() const {
  return std::max(small_batch_kernel_->scratch_bytes(),
                  large_batch_kernel_ ? large_batch_kernel_->scratch_bytes() : 0);
}

}  // namespace oi
