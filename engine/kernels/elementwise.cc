// The elementwise kernels of row_kernels.h.
#include <algorithm>
#include <optional>
#include <utility>

#include "base/math.h"
#include "engine/kernels/fused_patterns.h"
#include "engine/kernels/row_kernels.h"
#include "engine/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/elementwise.cc"
#include "hwy/foreach_target.h"
// Highway's other headers must follow foreach_target.h.
#include "engine/kernels/partial_vector-inl.h"
#include "engine/kernels/scalar_ops-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

using enum ScalarOp;

// These are instantiated per subtree, so patterns share the instantiations of common subtrees.
template <FusedPattern kPattern, class V>
HWY_INLINE V EvaluateValue(const V* variables);

template <FusedPattern kPattern, class V>
HWY_INLINE auto EvaluateMask(const V* variables) {
  constexpr ScalarOp kOp = kPattern.tokens[0].op;
  if constexpr (!scalar_ops::ProducesMask(kOp)) {
    return scalar_ops::IsTrue(EvaluateValue<kPattern>(variables));
  } else if constexpr (GetArity(kOp) == 1) {
    return scalar_ops::ComputeMask<kOp>(EvaluateValue<kPattern.GetOperand(0)>(variables));
  } else {
    return scalar_ops::ComputeMask<kOp>(EvaluateValue<kPattern.GetOperand(0)>(variables),
                                        EvaluateValue<kPattern.GetOperand(1)>(variables));
  }
}

template <FusedPattern kPattern, class V>
HWY_INLINE V EvaluateValue(const V* variables) {
  constexpr FusedPattern::Token kRoot = kPattern.tokens[0];
  if constexpr (kRoot.variable != FusedPattern::kOperation) {
    return variables[kRoot.variable];
  } else if constexpr (scalar_ops::ProducesMask(kRoot.op)) {
    return hn::IfThenElseZero(EvaluateMask<kPattern>(variables), scalar_ops::Broadcast<V>(1));
  } else if constexpr (kRoot.op == kSelect) {
    return hn::IfThenElse(EvaluateMask<kPattern.GetOperand(0)>(variables),
                          EvaluateValue<kPattern.GetOperand(1)>(variables),
                          EvaluateValue<kPattern.GetOperand(2)>(variables));
  } else if constexpr (GetArity(kRoot.op) == 1) {
    return scalar_ops::ComputeValue<kRoot.op>(EvaluateValue<kPattern.GetOperand(0)>(variables));
  } else {
    return scalar_ops::ComputeValue<kRoot.op>(EvaluateValue<kPattern.GetOperand(0)>(variables),
                                              EvaluateValue<kPattern.GetOperand(1)>(variables));
  }
}

template <typename T>
HWY_INLINE T* GetStream(std::byte* const* pointers, size_t stream) {
  return reinterpret_cast<T*>(pointers[stream]);
}

// Processes the first `vector_count` vectors of each row. A broadcast operand is stored in a
// one-vector buffer and read with stride 0, so one loop handles every combination of operands.
template <typename T, FusedPattern kPattern, size_t... kI>
HWY_INLINE void ApplyToVectors(const RowLayout& layout, std::byte* const* pointers, int64_t rows,
                               size_t vector_count) {
  const hn::ScalableTag<T> d;
  constexpr size_t kLanes = hn::MaxLanes(d);
  HWY_ALIGN T broadcast[sizeof...(kI)][kLanes];
  const int64_t strides[] = {layout.streams[kI + 1].column_stride *
                             static_cast<int64_t>(kLanes)...};
  const T* row_starts[] = {GetStream<T>(pointers, kI + 1)...};
  for (T* result = GetStream<T>(pointers, 0);; result += layout.streams[0].row_stride) {
    ((strides[kI] == 0 ? hn::Store(hn::Set(d, *row_starts[kI]), d, broadcast[kI]) : void()), ...);
    const T* next[] = {(strides[kI] == 0 ? broadcast[kI] : row_starts[kI])...};
    T* dst = result;
    do {
      const hn::Vec<decltype(d)> variables[] = {hn::LoadU(d, next[kI])...};
      hn::StoreU(EvaluateValue<kPattern>(variables), d, dst);
      ((next[kI] += strides[kI]), ...);
    } while ((dst += kLanes) != result + vector_count * kLanes);
    if (--rows == 0) return;
    ((row_starts[kI] += layout.streams[kI + 1].row_stride), ...);
  }
}

// Processes the `count` cells of each row from `column` on, which do not fill a vector. The unused
// lanes are set to 1, which triggers no slow path in any function. A single cell is accessed
// without a mask, since a masked store cannot be forwarded to a later load.
template <typename T, FusedPattern kPattern, size_t... kI>
HWY_INLINE void ApplyToTails(const RowLayout& layout, std::byte* const* pointers, int64_t rows,
                             int64_t column, size_t count) {
  const hn::ScalableTag<T> d;
  const PartialVector<decltype(d)> partial(count);
  const bool is_broadcast[] = {(count == 1 || layout.streams[kI + 1].column_stride == 0)...};
  const T* next[] = {GetStream<T>(pointers, kI + 1) +
                     column * layout.streams[kI + 1].column_stride...};
  for (T* result = GetStream<T>(pointers, 0) + column;; result += layout.streams[0].row_stride) {
    const hn::Vec<decltype(d)> variables[] = {
        (is_broadcast[kI]
             ? hn::Set(d, *next[kI])
             : hn::IfThenElse(partial.mask(), partial.Load(next[kI]), hn::Set(d, 1)))...};
    const auto value = EvaluateValue<kPattern>(variables);
    if (count == 1) {
      *result = hn::GetLane(value);
    } else {
      partial.Store(value, result);
    }
    if (--rows == 0) return;
    ((next[kI] += layout.streams[kI + 1].row_stride), ...);
  }
}

// The portable target emulates each vector operation and each masked access with a loop, so
// instantiating ApplyToTails for every pattern would dominate this file's compile time. The two
// functions below replace it for all patterns: they call the pattern's `kernel` on full vectors.

// Computes the cell at `column` of a single row, by broadcasting every operand.
template <typename T>
HWY_NOINLINE void ApplyToSingleCell(RowKernel kernel, size_t operand_count, const RowLayout& layout,
                                    std::byte* const* pointers, int64_t column) {
  constexpr size_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  static constexpr RowLayout kBroadcastLayout = {};
  HWY_ALIGN T result[kLanes];
  std::byte* cells[kMaxStreams];
  cells[0] = reinterpret_cast<std::byte*>(result);
  for (size_t stream = 1; stream <= operand_count; ++stream) {
    cells[stream] = reinterpret_cast<std::byte*>(GetStream<T>(pointers, stream) +
                                                 column * layout.streams[stream].column_stride);
  }
  kernel(kBroadcastLayout, cells, 1, kLanes);
  GetStream<T>(pointers, 0)[column] = result[0];
}

// Packs the `count` cells of each row from `column` on into contiguous vectors, padded with 1.
template <typename T>
HWY_NOINLINE void ApplyToPackedTails(RowKernel kernel, size_t operand_count,
                                     const RowLayout& layout, std::byte* const* pointers,
                                     int64_t rows, int64_t column, size_t count) {
  constexpr size_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  constexpr int64_t kBlockRows = 32;
  static constexpr RowLayout kPackedLayout = [] {
    RowLayout packed_layout;
    packed_layout.streams.fill({.column_stride = 1});
    return packed_layout;
  }();
  HWY_ALIGN T packed[kMaxStreams][kBlockRows * kLanes];
  std::byte* packed_pointers[kMaxStreams];
  for (size_t stream = 0; stream < kMaxStreams; ++stream) {
    packed_pointers[stream] = reinterpret_cast<std::byte*>(packed[stream]);
  }
  for (int64_t first_row = 0; first_row < rows; first_row += kBlockRows) {
    const int64_t block_rows = std::min(kBlockRows, rows - first_row);
    const auto for_each_cell = [&](size_t stream, auto visit) {
      const auto [row_stride, column_stride] = layout.streams[stream];
      T* cells = GetStream<T>(pointers, stream) + first_row * row_stride + column * column_stride;
      T* packed_cell = packed[stream];
      for (size_t i = 0; i < count; ++i, cells += column_stride) {
        for (int64_t row = 0; row < block_rows; ++row)
          visit(cells[row * row_stride], *packed_cell++);
      }
    };
    const int64_t padded_count = RoundUp(block_rows * static_cast<int64_t>(count), kLanes);
    for (size_t stream = 1; stream <= operand_count; ++stream) {
      std::fill_n(packed[stream] + padded_count - kLanes, kLanes, 1);
      for_each_cell(stream, [](T cell, T& packed_cell) { packed_cell = cell; });
    }
    kernel(kPackedLayout, packed_pointers, 1, padded_count);
    for_each_cell(0, [](T& cell, T packed_cell) { cell = packed_cell; });
  }
}

template <typename T, FusedPattern kPattern, size_t... kI>
void ApplyToRows(const RowLayout& layout, std::byte* const* pointers, int64_t rows,
                 int64_t columns) {
  constexpr size_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  const size_t vector_count = static_cast<size_t>(columns) / kLanes;
  const size_t tail_length = static_cast<size_t>(columns) % kLanes;
  if (vector_count != 0) ApplyToVectors<T, kPattern, kI...>(layout, pointers, rows, vector_count);
  if (tail_length == 0) return;
  const int64_t tail_start = columns - tail_length;
  if constexpr (HWY_TARGET == HWY_EMU128) {
    constexpr RowKernel kSelf = ApplyToRows<T, kPattern, kI...>;
    if (rows == 1 && tail_length == 1) {
      return ApplyToSingleCell<T>(kSelf, sizeof...(kI), layout, pointers, tail_start);
    }
    ApplyToPackedTails<T>(kSelf, sizeof...(kI), layout, pointers, rows, tail_start, tail_length);
  } else {
    ApplyToTails<T, kPattern, kI...>(layout, pointers, rows, tail_start, tail_length);
  }
}

template <typename T, FusedPattern kPattern, size_t... kI>
constexpr RowKernel InstantiateKernel(std::index_sequence<kI...>) {
  static_assert(sizeof...(kI) < kMaxStreams);
  return ApplyToRows<T, kPattern, kI...>;
}

template <typename T, FusedPattern kPattern>
constexpr RowKernel kPatternKernel =
    InstantiateKernel<T, kPattern>(std::make_index_sequence<kPattern.CountVariables()>());

// Returns the kernel for `op` if it is one of kOps, and `fallback` otherwise.
template <typename T, ScalarOp... kOps>
RowKernel FindKernel(ScalarOp op, RowKernel fallback = nullptr) {
  ((fallback = op == kOps ? kPatternKernel<T, FusedPattern::MakeUnfused(kOps)> : fallback), ...);
  return fallback;
}

template <typename T>
RowKernel FindCommonKernel(ScalarOp op) {
  return FindKernel<T, kNeg, kNot, kAbs, kFloor, kCeil, kRound, kIsNan, kRelu, kSqrt, kExp, kLog,
                    kSigmoid, kTanh, kAdd, kSub, kMul, kDiv, kMod, kMin, kMax, kEqual, kNotEqual,
                    kLess, kLessEqual, kGreater, kGreaterEqual, kAnd, kOr, kSelect>(op);
}

template <size_t... kI>
RowKernel GetTableKernel(size_t index, std::index_sequence<kI...>) {
  static constexpr RowKernel kKernels[] = {kPatternKernel<float, fused_patterns::kTable[kI]>...};
  return kKernels[index];
}

}  // namespace

RowKernel GetElementwiseKernel(CellType cell, ScalarOp op) {
  if (cell == CellType::kDouble) return FindCommonKernel<double>(op);
  return FindKernel<float, kLog10, kErf, kElu, kSin, kCos>(op, FindCommonKernel<float>(op));
}

RowKernel GetPatternKernel(size_t index) {
  return GetTableKernel(index, std::make_index_sequence<fused_patterns::kTable.size()>());
}

RowKernel GetPowerKernel(std::optional<double> exponent) {
  using namespace fused_patterns;
  if (exponent == 3) return kPatternKernel<float, a * a * a>;
  if (exponent == 4) return kPatternKernel<float, Square(Square(a))>;
  return exponent ? nullptr : kPatternKernel<double, FusedPattern::MakeUnfused(kPow)>;
}

int64_t GetVectorBytes() { return hn::MaxLanes(hn::ScalableTag<float>()) * sizeof(float); }

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

RowKernel SelectElementwiseKernel(SimdTarget simd, CellType cell, ScalarOp op) {
  return OI_DISPATCH(simd, GetElementwiseKernel)(cell, op);
}

RowKernel SelectPatternKernel(SimdTarget simd, size_t index) {
  return OI_DISPATCH(simd, GetPatternKernel)(index);
}

RowKernel SelectSmallPowerKernel(SimdTarget simd, double exponent) {
  return OI_DISPATCH(simd, GetPowerKernel)(exponent);
}

RowKernel SelectApproximatePowerKernel(SimdTarget simd) {
  return OI_DISPATCH(simd, GetPowerKernel)(std::nullopt);
}

int64_t GetLaneCount(SimdTarget simd, CellType cell) {
  return std::max<int64_t>(OI_DISPATCH(simd, GetVectorBytes)() / GetCellBytes(cell), 1);
}

}  // namespace oi
#endif
