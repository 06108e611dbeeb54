#include "engine/kernels/quantized_gemm.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "base/math.h"
#include "engine/kernels/targets.h"
#define HWY_TARGET_INCLUDE "engine/kernels/quantized_gemm.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "engine/kernels/integer_arithmetic-inl.h"
#include "engine/kernels/microkernel-inl.h"
#include "engine/kernels/quantization-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
namespace {

// The destination of one panel of results.
struct PanelOutput {
  float* c;
  int64_t c_row_stride;
  int64_t columns;
  GemmEpilogue<float> epilogue;
};

// Completes rows [first_row, first_row + rows) of a panel that has fewer than kWidth columns.
HWY_NOINLINE void StorePartialTile(const float* sums, int64_t first_row, int64_t rows,
                                   const PanelOutput& output) {
  for (int64_t column = 0; column < output.columns; column += kLanes) {
    const GemmEpilogue<float> epilogue = output.epilogue.GetSubmatrix(0, column);
    for (int64_t i = 0; i < rows; ++i) {
      OutputTile<float, 1, 1> tile;
      tile.vectors[0][0] = hn::Load(kFloatTag, sums + i * kWidth + column);
      tile.ApplyEpilogueAndStore(epilogue, output.c + column, output.c_row_stride, first_row + i,
                                 std::min(kLanes, output.columns - column));
    }
  }
}

// The GEMM of one panel of `b`.
template <typename Arithmetic>
struct QuantizedPanel {
  static constexpr int kTileRows = Arithmetic::kTileRows;
  static constexpr int kStepLanes = Arithmetic::kStepLanes;

  const int32_t* a;
  int64_t a_row_stride;
  const int32_t* b;
  int64_t k_lanes;
  std::span<const int32_t> remainders;
  const int32_t* column_offsets;
  const float* column_scales;
  PanelOutput output;
  PanelPrefetcher prefetcher;

  template <int kRows>
  HWY_INLINE void AccumulateStep(const int32_t* values, const int32_t* weights,
                                 Int32Vector (&sums)[kRows][kPanelVectors]) const {
    Int32Vector columns[kPanelVectors][kStepLanes];
    OI_UNROLL for (int j = 0; j < kPanelVectors; ++j) {
      OI_UNROLL for (int lane = 0; lane < kStepLanes; ++lane) columns[j][lane] =
          hn::LoadU(kInt32Tag, weights + lane * kWidth + j * kLanes);
    }
    OI_UNROLL for (int i = 0; i < kRows; ++i) {
      Int32Vector row[kStepLanes];
      OI_UNROLL for (int lane = 0; lane < kStepLanes; ++lane) row[lane] =
          hn::Set(kInt32Tag, values[i * a_row_stride + lane]);
      OI_UNROLL for (int j = 0; j < kPanelVectors; ++j)
          Arithmetic::Accumulate(row, columns[j], sums[i][j]);
    }
  }

  // Not inlined, since GCC would then update a pointer per row and buffer after every tile.
  template <int kRows, int kVectors>
  HWY_NOINLINE void ComputeTile(int64_t row) {
    const int32_t* headers = a + row * a_row_stride;
    Int32Vector sums[kRows][kVectors];
    OI_UNROLL for (int i = 0; i < kRows; ++i) {
      OI_UNROLL for (int j = 0; j < kVectors; ++j) {
        sums[i][j] =
            Arithmetic::ComputeInitialSum(hn::Set(kInt32Tag, headers[i * a_row_stride]),
                                          hn::LoadU(kInt32Tag, column_offsets + j * kLanes));
      }
    }
    PanelPrefetcher local_prefetcher = prefetcher;
    const int32_t* values = headers + kRowHeaderLanes;
    const int32_t* weights = b;
    const int32_t* const end = b + k_lanes * kWidth;
    do {
      local_prefetcher.Advance();
      AccumulateStep(values, weights, sums);
      values += kStepLanes;
    } while ((weights += kStepLanes * kWidth) != end);
    prefetcher = local_prefetcher;
    if constexpr (Arithmetic::kFormat == IntegerFormat::kUint8) {
      for (size_t i = 0; i < remainders.size(); i += kRemainderLanes<Arithmetic>)
        AccumulateStep(headers + kRowHeaderLanes + remainders[i], &remainders[i + 1], sums);
    }

    OutputTile<float, kRows, kVectors> tile;
    OI_UNROLL for (int i = 0; i < kRows; ++i) {
      const FloatVector row_scale =
          hn::BitCast(kFloatTag, hn::Set(kInt32Tag, headers[i * a_row_stride + 1]));
      OI_UNROLL for (int j = 0; j < kVectors; ++j) {
        const FloatVector scale =
            hn::Mul(row_scale, hn::LoadU(kFloatTag, column_scales + j * kLanes));
        tile.vectors[i][j] = hn::Mul(hn::ConvertTo(kFloatTag, sums[i][j]), scale);
      }
    }
    if (output.columns == kWidth)
      return tile.ApplyEpilogueAndStore(output.epilogue, output.c, output.c_row_stride, row,
                                        kLanes);
    HWY_ALIGN float buffer[kRows * kWidth];
    tile.Store(buffer, kWidth, FullVector<FloatTag>());
    StorePartialTile(buffer, row, kRows, output);
  }
};

template <typename Arithmetic>
void ComputeQuantizedGemm(const QuantizedGemmParams& params) {
  const IntegerWeights& b = *params.b;
  const int64_t block_rows = ComputeRowBlockSize(params.rows, b.k_lanes * sizeof(int32_t));
  for (int64_t row = 0; row < params.rows; row += block_rows) {
    const int64_t rows = std::min(block_rows, params.rows - row);
    for (int64_t column = 0; column < params.columns; column += kWidth) {
      const int64_t b_column = params.first_column + column;
      const int32_t* weights = b.panels.get() + b_column * b.k_lanes;
      QuantizedPanel<Arithmetic> panel{
          .a = params.a + row * params.a_row_stride,
          .a_row_stride = params.a_row_stride,
          .b = weights,
          .k_lanes = b.k_lanes,
          .remainders = b.remainders[b_column / kWidth],
          .column_offsets = &b.column_offsets[b_column],
          .column_scales = params.column_scales + b_column,
          .output = {params.c + row * params.c_row_stride + column, params.c_row_stride,
                     std::min(kWidth, params.columns - column),
                     params.epilogue.GetSubmatrix(row, column)},
          .prefetcher = PanelPrefetcher(weights)};
      panel.prefetcher.Configure(kWidth * b.k_lanes * sizeof(int32_t),
                                 Arithmetic::kStepLanes * kWidth * sizeof(int32_t),
                                 CeilDiv(rows, Arithmetic::kTileRows));
      ComputePanel<kPanelVectors>(panel, rows);
      ActivateFinishedColumns(params.epilogue.activation, panel.output.c - column,
                              params.c_row_stride, rows, column + panel.output.columns,
                              params.columns);
    }
  }
}

// The kernels of a CPU, given its arithmetic for each format.
template <typename Int16, typename Uint8>
struct KernelSet {
  static IntegerWeights PackIntegers(const WeightMatrix& weights) {
    std::optional<IntegerWeights> packed = PackIntegerWeights<Uint8>(weights);
    if (!packed) packed = PackIntegerWeights<Int16>(weights);
    return std::move(packed).value();
  }

  static void Quantize(IntegerFormat format, const QuantizeParams& params,
                       const AffineQuantization& affine) {
    if (format == IntegerFormat::kInt16) return QuantizeAffine<Int16>(params, affine);
    QuantizeAffine<Uint8>(params, affine);
  }

  static void Multiply(const QuantizedGemmParams& params) {
    if (params.b->format == IntegerFormat::kInt16) return ComputeQuantizedGemm<Int16>(params);
    ComputeQuantizedGemm<Uint8>(params);
  }

  static QuantizedGemmKernels MakeKernels() {
    return {kWidth, &PackIntegers, &Quantize, &RoundWeights<Int16>, &RoundRows<Int16>, &Multiply};
  }
};

}  // namespace

std::optional<QuantizedGemmKernels> GetQuantizedGemmKernels() {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) return KernelSet<Int16Vnni, Uint8Vnni>::MakeKernels();
#endif
  return KernelSet<Int16Winograd, Uint8Quads>::MakeKernels();
}
#else
std::optional<QuantizedGemmKernels> GetQuantizedGemmKernels() { return std::nullopt; }
#endif

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

std::optional<QuantizedGemmKernels> QuantizedGemmKernels::Select(SimdTarget simd) {
  return OI_DISPATCH(simd, GetQuantizedGemmKernels)();
}

}  // namespace oi
#endif
