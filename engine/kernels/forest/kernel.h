// The interface of the forest kernels. All of them sum a row's leaves in double and in the same
// order, so a score depends neither on the kernel nor on the other rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/cell_type.h"

namespace oi {

// The properties of the buffers that are known at planning time. Cells are float or double.
struct ForestLayout {
  CellType feature_type = CellType::kFloat;
  int64_t feature_stride = 1;  // In cells, between consecutive features of a row.
  CellType score_type = CellType::kFloat;
};

// Strides are in cells. The scores of a row are contiguous.
struct ForestRows {
  int64_t count = 1;
  const void* features = nullptr;
  int64_t feature_row_stride = 0;
  void* scores = nullptr;
  int64_t score_row_stride = 0;
};

class ForestKernel {
 public:
  virtual ~ForestKernel() = default;

  virtual const char* name() const = 0;

  // Used only to select among kernels.
  virtual double EstimateCycles(int64_t rows) const = 0;

  // `scratch` must have this size, and be aligned to a cache line.
  virtual size_t scratch_bytes() const = 0;
  virtual void Score(const ForestRows& rows, void* scratch) const = 0;
};

}  // namespace oi
