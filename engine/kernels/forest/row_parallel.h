#pragma once

#include <memory>

#include "engine/kernels/forest/kernel.h"
#include "engine/kernels/forest/quantized_forest.h"
#include "engine/simd.h"

namespace oi {

// Scores many rows at once, one per byte lane. Returns null if `simd` has no native vectors.
std::unique_ptr<ForestKernel> MakeRowParallelKernel(const QuantizedForest& forest,
                                                    const ForestLayout& layout, SimdTarget simd);

}  // namespace oi
