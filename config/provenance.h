#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "expression/expression_module.h"

namespace oi {

// Returns one printable line, such as `Gemm "/0/Gemm" (model.py:12), Relu "/1/Relu" and 3 more`.
std::string FormatProvenance(const ExpressionModule& module, std::span<const int32_t> origins);

}  // namespace oi
