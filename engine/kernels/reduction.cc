// The reduction kernels of row_kernels.h.
#include <limits>

#include "engine/kernels/row_kernels.h"
#include "engine/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/reduction.cc"
#include "hwy/foreach_target.h"
// Highway's other headers must follow foreach_target.h.
#include "engine/kernels/lane_reductions-inl.h"
#include "engine/kernels/partial_vector-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

using enum Aggregator;

// How the second operand of a sum of products is read.
enum class SecondOperand { kNone, kVector, kBroadcast };

template <typename T, Aggregator kAggregator, SecondOperand kSecondOperand>
struct Reduction {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());
  static constexpr Aggregator kOperation = RemoveNanPropagation(kAggregator);

  static HWY_INLINE V MakeIdentity() {
    constexpr T kInfinity = std::numeric_limits<T>::infinity();
    if (kOperation == kMax) return hn::Set(D(), -kInfinity);
    if (kOperation == kMin) return hn::Set(D(), kInfinity);
    return hn::Set(D(), kAggregator == kProd ? 1 : 0);
  }

  // kMax and kMin skip NaN in `x`, so their `total` never contains NaN.
  static HWY_INLINE V Combine(V x, V total) {
    if (IsPropagatingMinOrMax(kAggregator)) {
      const auto is_beyond = kOperation == kMax ? hn::Gt(x, total) : hn::Lt(x, total);
      return hn::IfThenElse(hn::Or(is_beyond, hn::IsNaN(x)), x, total);
    }
    if (kAggregator == kMax) return hn::Max(x, total);
    if (kAggregator == kMin) return hn::Min(x, total);
    return kAggregator == kProd ? hn::Mul(x, total) : hn::Add(x, total);
  }

  static HWY_INLINE V Accumulate(const T* a, const T* b, V total) {
    const V x = hn::LoadU(D(), a);
    if (kSecondOperand == SecondOperand::kNone) return Combine(x, total);
    return hn::MulAdd(
        x, kSecondOperand == SecondOperand::kVector ? hn::LoadU(D(), b) : hn::Set(D(), *b), total);
  }

  static HWY_INLINE V Accumulate(const PartialVector<D>& partial, const T* a, const T* b, V total) {
    const V x = partial.Load(a);
    if (kSecondOperand == SecondOperand::kVector) return hn::MulAdd(x, partial.Load(b), total);
    if (kSecondOperand == SecondOperand::kBroadcast) return hn::MulAdd(x, hn::Set(D(), *b), total);
    return Combine(kAggregator == kSum ? x : hn::IfThenElse(partial.mask(), x, MakeIdentity()),
                   total);
  }

  static HWY_INLINE V ReduceLanes(V total) {
    if (kAggregator == kSum) return hn::SumOfLanes(D(), total);
    if (IsPropagatingMinOrMax(kAggregator) && !hn::AllFalse(D(), hn::IsNaN(total)))
      return hn::NaN(D());
    if (kOperation == kMax) return ReduceMaxLanes(D(), total);
    if (kOperation == kMin) return ReduceMinLanes(D(), total);
    HWY_ALIGN T lanes[kLanes];
    hn::Store(total, D(), lanes);
    T product = 1;
    for (const T lane : lanes) product *= lane;
    return hn::Set(D(), product);
  }

  // Reduces `count` vectors. Four accumulators hide the latency of the combining operation.
  template <typename... Tail>
  static HWY_INLINE V ReduceVectors(const T* a, int64_t a_stride, const T* b, int64_t b_stride,
                                    int64_t count, const Tail&... partial) {
    V total = MakeIdentity();
    if (count >= 4) {
      V total2 = total;
      V total3 = total;
      V total4 = total;
      for (; count >= 4; count -= 4, a += 4 * a_stride, b += 4 * b_stride) {
        total = Accumulate(partial..., a, b, total);
        total2 = Accumulate(partial..., a + a_stride, b + b_stride, total2);
        total3 = Accumulate(partial..., a + 2 * a_stride, b + 2 * b_stride, total3);
        total4 = Accumulate(partial..., a + 3 * a_stride, b + 3 * b_stride, total4);
      }
      total = Combine(Combine(total, total2), Combine(total3, total4));
    }
    for (; count > 0; --count, a += a_stride, b += b_stride)
      total = Accumulate(partial..., a, b, total);
    return total;
  }

  // Without a second operand, `b` aliases the first operand and is not read.
  static constexpr size_t kSecondStream = kSecondOperand == SecondOperand::kNone ? 1 : 2;

  static void ReduceRows(const RowLayout& layout, std::byte* const* pointers, int64_t rows,
                         int64_t columns) {
    const int64_t vectors = static_cast<size_t>(columns) / kLanes;
    const int64_t tail_start = vectors * kLanes;
    const PartialVector<D> tail(columns - tail_start);
    T* result = reinterpret_cast<T*>(pointers[0]);
    const T* a = reinterpret_cast<const T*>(pointers[1]);
    const T* b = reinterpret_cast<const T*>(pointers[kSecondStream]);
    do {
      V total = ReduceVectors(a, kLanes, b, kLanes, vectors);
      if (tail_start != columns) total = Accumulate(tail, a + tail_start, b + tail_start, total);
      total = ReduceLanes(total);
      if (layout.accumulate) total = Combine(total, hn::Set(D(), *result));
      *result = hn::GetLane(total);
      result += layout.streams[0].row_stride;
      a += layout.streams[1].row_stride;
      b += layout.streams[kSecondStream].row_stride;
    } while (--rows != 0);
  }

  static void ReduceColumns(const RowLayout& layout, std::byte* const* pointers, int64_t rows,
                            int64_t columns) {
    const int64_t a_row_stride = layout.streams[1].row_stride;
    const int64_t b_row_stride = layout.streams[kSecondStream].row_stride;
    constexpr int64_t kColumnStrideB = kSecondOperand == SecondOperand::kBroadcast ? 0 : kLanes;
    T* result = reinterpret_cast<T*>(pointers[0]);
    const T* a = reinterpret_cast<const T*>(pointers[1]);
    const T* b = reinterpret_cast<const T*>(pointers[kSecondStream]);
    for (; columns >= kLanes;
         columns -= kLanes, result += kLanes, a += kLanes, b += kColumnStrideB) {
      const V total = ReduceVectors(a, a_row_stride, b, b_row_stride, rows);
      hn::StoreU(layout.accumulate ? Combine(total, hn::LoadU(D(), result)) : total, D(), result);
    }
    if (columns == 0) return;
    const PartialVector<D> tail(columns);
    const V total = ReduceVectors(a, a_row_stride, b, b_row_stride, rows, tail);
    tail.Store(layout.accumulate ? Combine(total, tail.Load(result)) : total, result);
  }

  static RowKernel GetKernel(ReductionDirection direction) {
    return direction == ReductionDirection::kPerRow ? ReduceRows : ReduceColumns;
  }
};

template <typename T>
void ReduceColumnProducts(const RowLayout& layout, std::byte* const* pointers, int64_t rows,
                          int64_t columns) {
  if (layout.streams[2].column_stride == 0) {
    Reduction<T, kSum, SecondOperand::kBroadcast>::ReduceColumns(layout, pointers, rows, columns);
  } else {
    Reduction<T, kSum, SecondOperand::kVector>::ReduceColumns(layout, pointers, rows, columns);
  }
}

template <typename T>
RowKernel GetTypedKernel(Aggregator aggregator, size_t operand_count,
                         ReductionDirection direction) {
  if (operand_count == 2) {
    return direction == ReductionDirection::kPerRow
               ? Reduction<T, kSum, SecondOperand::kVector>::ReduceRows
               : ReduceColumnProducts<T>;
  }
  if (aggregator == kMax) return Reduction<T, kMax, SecondOperand::kNone>::GetKernel(direction);
  if (aggregator == kMin) return Reduction<T, kMin, SecondOperand::kNone>::GetKernel(direction);
  if (aggregator == kPropagatingMax)
    return Reduction<T, kPropagatingMax, SecondOperand::kNone>::GetKernel(direction);
  if (aggregator == kPropagatingMin)
    return Reduction<T, kPropagatingMin, SecondOperand::kNone>::GetKernel(direction);
  if (aggregator == kProd) return Reduction<T, kProd, SecondOperand::kNone>::GetKernel(direction);
  return Reduction<T, kSum, SecondOperand::kNone>::GetKernel(direction);
}

}  // namespace

RowKernel GetReductionKernel(CellType cell, Aggregator aggregator, size_t operand_count,
                             ReductionDirection direction) {
  return cell == CellType::kDouble ? GetTypedKernel<double>(aggregator, operand_count, direction)
                                   : GetTypedKernel<float>(aggregator, operand_count, direction);
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

RowKernel SelectReductionKernel(SimdTarget simd, CellType cell, Aggregator aggregator,
                                size_t operand_count, ReductionDirection direction) {
  return OI_DISPATCH(simd, GetReductionKernel)(cell, aggregator, operand_count, direction);
}

}  // namespace oi
#endif
