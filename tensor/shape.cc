#include "tensor/shape.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/error.h"

namespace oi {

int64_t CountCells(const Shape& shape) {
  constexpr int64_t kMaxCellCount = int64_t{1} << 48;
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) ThrowInvalidInput("the shape {} has a negative size", ToString(shape));
    empty |= size == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > kMaxCellCount) {
      ThrowInvalidInput("the shape {} has more cells than the maximum of 2^48", ToString(shape));
    }
  }
  return empty ? 0 : count;
}

Strides ComputeRowMajorStrides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

Shape RemoveUnitAxes(const Shape& shape) {
  Shape result = shape;
  result.Erase(1);
  return result;
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[result.size() - shorter.size() + axis];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != size) {
      ThrowInvalidInput("the shapes {} and {} do not broadcast", ToString(a), ToString(b));
    }
  }
  return result;
}

std::string ToString(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ","), "]");
}

std::string FormatNestedList(const Shape& shape, std::string_view separator,
                             absl::FunctionRef<std::string(int64_t cell)> format_cell) {
  const Strides strides = ComputeRowMajorStrides(shape);
  const auto count_brackets = [&](int64_t cell) {
    size_t count = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (cell % (strides[axis] * shape[axis]) == 0) ++count;
    }
    return count;
  };
  std::string text;
  for (int64_t cell = 0, count = CountCells(shape); cell < count; ++cell) {
    if (cell > 0) text += separator;
    text.append(count_brackets(cell), '[')
        .append(format_cell(cell))
        .append(count_brackets(cell + 1), ']');
  }
  return text;
}

}  // namespace oi
