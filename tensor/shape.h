// Shapes and strides.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/small_vector.h"

namespace oi {

using IntList = SmallVector<int64_t>;
using Axes = SmallVector<int>;
using Shape = IntList;
using Strides = IntList;  // In cells. A negative stride reverses an axis, and 0 broadcasts it.

// Throws for a negative size, and for a product above 2^48, so that sums of cell counts and byte
// counts cannot overflow.
int64_t CountCells(const Shape& shape);

Strides ComputeRowMajorStrides(const Shape& shape);
Shape RemoveUnitAxes(const Shape& shape);

// NumPy broadcasting: aligns the trailing axes, and expands each axis of size 1.
Shape BroadcastShapes(const Shape& a, const Shape& b);

// "[2,3]"
std::string ToString(const Shape& shape);

// Joins `format_cell(i)` for each row-major index i, with one level of brackets for each axis.
std::string FormatNestedList(const Shape& shape, std::string_view separator,
                             absl::FunctionRef<std::string(int64_t cell)> format_cell);

}  // namespace oi
