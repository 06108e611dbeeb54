#pragma once

#include "operations/lowering.h"

namespace oi::ops {

// alpha * A' * B' + beta * C. FusedGemm shares this lowering.
Value Gemm(Node& node);

}  // namespace oi::ops
