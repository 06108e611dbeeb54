#pragma once

#include <string>

#include "operations/model.h"

namespace onnx_import {

// The name of a TensorProto::DataType value, such as "float", or "unknown".
std::string GetOnnxElementName(int element);

// `tensor(float)[batch,136]`, `seq(map(int64,tensor(float)))`. Dimension names are not escaped.
std::string FormatOnnxType(const oi::OnnxType& type);

// ONNX Runtime's C++ type: `int64_t`, `std::vector<std::map<int64_t,float>>`. For a tensor, it is
// the element type. Empty if the type is unknown.
std::string FormatCppType(const oi::OnnxType& type);

oi::OnnxType MakeOnnxTensorType(oi::ElementType element, const oi::Shape& shape);

inline std::string FormatDomain(const std::string& domain) {
  return domain.empty() ? "ai.onnx" : domain;
}

}  // namespace onnx_import
