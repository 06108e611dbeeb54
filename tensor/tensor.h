#pragma once

#include <string>

#include "tensor/array.h"
#include "tensor/tensor_type.h"

namespace oi {

// A dense Vespa tensor: axis i of `cells` is dimension i of `type`, and the cell types are equal.
struct Tensor {
  TensorType type;
  Array cells;
};

// Formats `tensor` at full precision: `tensor<float>(x[2]):[1,0.5]`, or a number for a scalar.
std::string ToLiteral(const Tensor& tensor);

}  // namespace oi
