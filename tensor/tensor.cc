#include "tensor/tensor.h"

#include <vector>

#include "base/strings.h"

namespace oi {

std::string ToLiteral(const Tensor& tensor) {
  const Shape shape = tensor.type.shape();
  const std::vector<double> values = tensor.cells.ToDoubles();
  return (shape.empty() ? "" : ToString(tensor.type) + ":") +
         FormatNestedList(shape, ",", [&](int64_t cell) { return DoubleToString(values[cell]); });
}

}  // namespace oi
