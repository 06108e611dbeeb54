// The elementwise operations that a GEMM kernel applies to its complete sums.
#pragma once

#include <cstdint>

#include "engine/simd.h"

namespace oi {

// A matrix that is added to the result, unless `data` is null. Its column stride is 1.
template <typename T>
struct Addend {
  const T* data = nullptr;
  int64_t row_stride = 0;

  Addend GetSubmatrix(int64_t first_row, int64_t first_column) const {
    return {data == nullptr ? nullptr : data + first_row * row_stride + first_column, row_stride};
  }
};

struct Activation {
  // All propagate NaN. The kinds after kRelu are for float only. The error of the last two is at
  // most 2^-22 |x|.
  enum class Kind : uint8_t {
    kNone,
    kRelu,
    kClamp,        // min(max(x, low), high)
    kGelu,         // x (1 + erf(x / sqrt(2))) / 2
    kSigmoidGate,  // x sigmoid(linear x + cubic x^3): SiLU, and both approximations of GELU.
  };

  static constexpr float kMinLinear = 0.125;

  // Transforms a matrix in place.
  using Kernel = void (*)(const Activation& activation, float* values, int64_t row_stride,
                          int64_t rows, int64_t columns);

  Kind kind = Kind::kNone;
  float low = 0;
  float high = 0;
  float linear = 0;         // At least kMinLinear.
  float cubic = 0;          // Not negative.
  Kernel kernel = nullptr;  // The result of SelectActivationKernel().
};

// Returns null for kNone and kRelu, which the GEMM kernels implement themselves.
Activation::Kernel SelectActivationKernel(SimdTarget simd, Activation::Kind kind);

// activation((sum + addends[0]) + addends[1])
template <typename T>
struct GemmEpilogue {
  Addend<T> addends[2];
  Activation activation;

  GemmEpilogue GetSubmatrix(int64_t first_row, int64_t first_column) const {
    return {{addends[0].GetSubmatrix(first_row, first_column),
             addends[1].GetSubmatrix(first_row, first_column)},
            activation};
  }
};

}  // namespace oi
