#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tensor/cell_type.h"
#include "tensor/shape.h"

namespace oi {

struct QuantizedMatrix;

// An immutable N-dimensional array. It is a strided view of a shared buffer, so copying, slicing
// and transposing it do not copy cells.
//
// The buffer may be a QuantizedMatrix, whose cells are computed on demand. That is invisible except
// in memory use, so only code that handles large weights needs to avoid data().
class Array {
 public:
  // The scalar 0.
  Array();

  // Shares ownership of the row-major cells at `data`, which must be aligned for `cell`.
  Array(CellType cell, Shape shape, std::shared_ptr<const void> data);

  // Copies the row-major `values`, rounded to `cell`.
  static Array FromValues(CellType cell, Shape shape, std::span<const double> values);

  // Returns the cells of `matrix` in `shape`. `cell` must represent them exactly.
  static Array FromQuantized(CellType cell, Shape shape, QuantizedMatrix matrix);

  // Allocates row-major cells. `fill(void* cells)` must initialize all of them.
  template <typename Fill>
  static Array Build(CellType cell, Shape shape, Fill fill) {
    std::shared_ptr<void> cells = Allocate(CountCells(shape) * GetCellBytes(cell));
    fill(cells.get());
    return {cell, std::move(shape), std::move(cells)};
  }

  CellType cell() const { return cell_; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  int64_t size() const { return CountCells(shape_); }

  // The address of the cell at index (0, ..., 0). The first call on a quantised buffer decodes all
  // of it, and the buffer keeps the cells.
  const void* data() const { return quantized_ == nullptr ? data_.get() : GetDecodedData(); }

  // An owning pointer to data(), unless the buffer is quantised.
  const std::shared_ptr<const void>& buffer() const { return data_; }

  // The buffer if it is quantised, and otherwise null; and the offset of data() in its cells.
  const QuantizedMatrix* quantized() const;
  int64_t quantized_offset() const { return quantized_offset_; }

  // Live arrays with equal addresses, cell types, shapes and strides have equal cells.
  using Address = std::array<uintptr_t, 8>;
  Address GetAddress() const;

  // Reads the cell at `offset` cells from data().
  double LoadCell(int64_t offset) const;

  // Reads the cell at `offset + i * stride` into `values[i]`.
  void LoadCells(int64_t offset, int64_t stride, std::span<double> values) const;

  // Returns the same cells in a buffer that is not quantised, with any strides.
  Array Decode() const;

  // Returns another view of the buffer, which must stay in bounds. `offset` is relative to data().
  Array View(Shape shape, Strides strides, int64_t offset = 0) const;

  // Axis i of the result is axis `order[i]`.
  Array Transpose(std::span<const int> order) const;

  // Each of these returns a row-major array, and copies the cells only if necessary.
  Array Reshape(Shape shape) const;
  Array ToContiguous() const { return ConvertTo(cell_); }
  Array ConvertTo(CellType cell) const;

  bool IsContiguous() const;
  std::vector<double> ToDoubles() const;

 private:
  struct QuantizedBuffer;

  static std::shared_ptr<void> Allocate(size_t bytes);
  const void* GetDecodedData() const;

  CellType cell_;
  Shape shape_;
  Strides strides_;
  std::shared_ptr<const void> data_;
  std::shared_ptr<QuantizedBuffer> quantized_;  // If set, `data_` is null.
  int64_t quantized_offset_ = 0;
};

// Converts the cells of `source` to `cell`, and stores them in `destination` with the layout of
// `strides` and `offset`.
void CopyCells(const Array& source, CellType cell, void* destination, const Strides& strides,
               int64_t offset = 0);

}  // namespace oi
