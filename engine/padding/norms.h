// Upper bounds on the spectral norm of weights. They are NaN or infinite if any weight is.
#pragma once

#include "engine/simd.h"
#include "tensor/array.h"

namespace oi {

// Returns the square root of the sum of squares.
double ComputeFrobeniusNorm(const Array& weights, SimdTarget simd);

// Returns the square root of the Frobenius norm of W'W, where W is `matrix`. This bound is tighter,
// and costs one matmul.
double ComputeGramNorm(const Array& matrix, SimdTarget simd);

}  // namespace oi
