// Lets a lowering be defined in terms of another operator.
#pragma once

#include <string>
#include <vector>

#include "operations/model.h"
#include "operations/values/value.h"

namespace oi::ops {

// Lowers the latest version of the ai.onnx operator `op` and returns its first output. `inputs[0]`
// must be a tensor.
Value ExpandOperator(const std::string& op, DatumList inputs,
                     std::vector<OnnxAttribute> attributes = {});

inline OnnxAttribute MakeFloatAttribute(const std::string& name, float value) {
  return {.name = name, .kind = OnnxAttribute::Kind::kFloats, .floats = {value}};
}

}  // namespace oi::ops
