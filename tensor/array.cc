#include "tensor/array.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "tensor/loop_nest.h"
#include "tensor/quantized_matrix.h"

namespace oi {

struct Array::QuantizedBuffer {
  QuantizedMatrix matrix;
  std::once_flag is_decoded;
  Array decoded;
};

Array::Array() : Array(CellType::kDouble, {}, std::make_shared<const double>(0)) {}

Array::Array(CellType cell, Shape shape, std::shared_ptr<const void> data)
    : cell_(cell), shape_(std::move(shape)), data_(std::move(data)) {
  CountCells(shape_);
  strides_ = ComputeRowMajorStrides(shape_);
}

Array Array::FromValues(CellType cell, Shape shape, std::span<const double> values) {
  if (CountCells(shape) != std::ssize(values)) {
    ThrowInvalidInput("the shape {} requires {} values, got {}", ToString(shape), CountCells(shape),
                      values.size());
  }
  return Build(cell, std::move(shape), [&](void* cells) { StoreCells(cell, values, cells, 0, 1); });
}

Array Array::FromQuantized(CellType cell, Shape shape, QuantizedMatrix matrix) {
  Array array(cell, std::move(shape), nullptr);
  array.quantized_ = std::make_shared<QuantizedBuffer>(std::move(matrix));
  return array;
}

const QuantizedMatrix* Array::quantized() const {
  return quantized_ == nullptr ? nullptr : &quantized_->matrix;
}

const void* Array::GetDecodedData() const {
  std::call_once(quantized_->is_decoded, [&] {
    const QuantizedMatrix& matrix = quantized_->matrix;
    quantized_->decoded = View({matrix.rows * matrix.columns}, {1}, -quantized_offset_).Decode();
  });
  return static_cast<const std::byte*>(quantized_->decoded.data()) +
         quantized_offset_ * GetCellBytes(cell_);
}

Array::Address Array::GetAddress() const {
  const auto get_address = [](const Array& cells) {
    return reinterpret_cast<uintptr_t>(cells.data());
  };
  if (quantized_ == nullptr) return {get_address(*this)};
  const QuantizedMatrix& matrix = quantized_->matrix;
  // A scalar may have the address of the first cell of a larger array.
  const auto get_parameter_address = [&](const std::optional<Array>& cells) {
    return cells ? get_address(*cells) + (cells->shape().empty() ? 1 : 0) : 0;
  };
  return {get_address(matrix.bytes),
          get_parameter_address(matrix.zero_points),
          get_parameter_address(matrix.scales),
          static_cast<uintptr_t>(matrix.is_signed ? -matrix.bits : matrix.bits),
          static_cast<uintptr_t>(matrix.columns),
          static_cast<uintptr_t>(matrix.block_rows),
          static_cast<uintptr_t>(matrix.block_columns),
          static_cast<uintptr_t>(quantized_offset_)};
}

Array Array::Decode() const {
  if (quantized_ == nullptr) return *this;
  // Decoding is fastest in storage order.
  std::vector<int> order(shape_.size());
  std::ranges::iota(order, 0);
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(-strides_[axis], axis); });
  const Array stored = Transpose(order);
  const Array decoded = Build(cell_, stored.shape_, [&](void* cells) {
    if (cell_ == CellType::kFloat && stored.IsContiguous())
      return quantized_->matrix.Decode(quantized_offset_,
                                       {static_cast<float*>(cells), static_cast<size_t>(size())});
    CopyCells(stored, cell_, cells, ComputeRowMajorStrides(stored.shape_));
  });
  Strides strides(order.size());
  for (size_t i = 0; i < order.size(); ++i) strides[order[i]] = decoded.strides_[i];
  return decoded.View(shape_, std::move(strides));
}

std::shared_ptr<void> Array::Allocate(size_t bytes) {
  return {::operator new(bytes), [](void* cells) { ::operator delete(cells); }};
}

double Array::LoadCell(int64_t offset) const {
  double value = 0;
  LoadCells(offset, 1, {&value, 1});
  return value;
}

void Array::LoadCells(int64_t offset, int64_t stride, std::span<double> values) const {
  if (quantized_ == nullptr) return oi::LoadCells(cell_, data_.get(), offset, stride, values);
  std::array<float, 256> block;
  const int64_t run_length = stride == 1 ? std::ssize(block) : 1;
  for (int64_t i = 0; i < std::ssize(values); i += run_length) {
    const std::span run(block.data(), std::min(run_length, std::ssize(values) - i));
    quantized_->matrix.Decode(quantized_offset_ + offset + i * stride, run);
    std::ranges::copy(run, values.begin() + i);
  }
}

Array Array::View(Shape shape, Strides strides, int64_t offset) const {
  if (quantized_ != nullptr) {
    Array view(cell_, std::move(shape), nullptr);
    view.strides_ = std::move(strides);
    view.quantized_ = quantized_;
    view.quantized_offset_ = quantized_offset_ + offset;
    return view;
  }
  const auto* first =
      static_cast<const std::byte*>(data()) + offset * static_cast<int64_t>(GetCellBytes(cell_));
  Array view(cell_, std::move(shape), std::shared_ptr<const void>(data_, first));
  view.strides_ = std::move(strides);
  return view;
}

Array Array::Transpose(std::span<const int> order) const {
  Shape shape;
  Strides strides;
  for (const int axis : order) {
    shape.push_back(shape_[axis]);
    strides.push_back(strides_[axis]);
  }
  return View(std::move(shape), std::move(strides));
}

Array Array::Reshape(Shape shape) const {
  if (CountCells(shape) != size()) {
    ThrowInvalidInput("cannot reshape {} to {}: the cell counts differ", ToString(shape_),
                      ToString(shape));
  }
  Strides strides = ComputeRowMajorStrides(shape);
  return ToContiguous().View(std::move(shape), std::move(strides));
}

Array Array::ConvertTo(CellType cell) const {
  if (cell == cell_ && IsContiguous()) return *this;
  if (quantized_ != nullptr) return Decode().ConvertTo(cell);
  // Fast path for quantised weights.
  if (cell_ == CellType::kInt8 && cell == CellType::kFloat && IsContiguous()) {
    return Build(cell, shape_, [&](void* cells) {
      QuantizedMatrix{.bytes = *this, .is_signed = true}.Decode(
          0, {static_cast<float*>(cells), static_cast<size_t>(size())});
    });
  }
  return Build(cell, shape_,
               [&](void* cells) { CopyCells(*this, cell, cells, ComputeRowMajorStrides(shape_)); });
}

bool Array::IsContiguous() const {
  int64_t expected = 1;
  for (size_t axis = shape_.size(); axis-- > 0; expected *= shape_[axis]) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
  }
  return true;
}

std::vector<double> Array::ToDoubles() const {
  std::vector<double> values(size());
  if (IsContiguous()) {
    LoadCells(0, 1, values);
  } else {
    CopyCells(*this, CellType::kDouble, values.data(), ComputeRowMajorStrides(shape_));
  }
  return values;
}

void CopyCells(const Array& source, CellType cell, void* destination, const Strides& strides,
               int64_t offset) {
  std::array<double, 256> block;
  for (RowIterator row(source.shape(), {source.strides(), strides}); !row.done(); row.Next()) {
    for (int64_t i = 0; i < row.length(); i += block.size()) {
      const std::span<double> values(block.data(), std::min(std::ssize(block), row.length() - i));
      source.LoadCells(row.offset(0) + i * row.stride(0), row.stride(0), values);
      StoreCells(cell, values, destination, offset + row.offset(1) + i * row.stride(1),
                 row.stride(1));
    }
  }
}

}  // namespace oi
