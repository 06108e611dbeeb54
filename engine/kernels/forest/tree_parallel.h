#pragma once

#include <memory>

#include "engine/kernels/forest/kernel.h"
#include "engine/kernels/forest/quantized_forest.h"
#include "engine/simd.h"

namespace oi {

// Scores one row at a time, with one tree per byte lane. Returns null without AVX-512 VBMI: no
// other instruction set selects among a row's columns fast enough to outperform traversal.
std::unique_ptr<ForestKernel> MakeTreeParallelKernel(const QuantizedForest& forest,
                                                     const ForestLayout& layout, SimdTarget simd);

}  // namespace oi
