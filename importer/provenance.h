#pragma once

#include <cstdint>

#include "expression/signature.h"
#include "operations/model.h"

namespace oi {

// `opset` is the opset version of the node's domain, or 0 if it has none.
Origin MakeOrigin(const OnnxNode& node, int64_t opset);

}  // namespace oi
