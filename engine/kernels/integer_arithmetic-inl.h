// The multiply-accumulate operations of the integer GEMM, and all of its assembly. Highway 1.0.3
// lacks these instructions, and the VNNI intrinsics would require a separate target for all
// callers.
//
// An arithmetic advances along k in steps of `kStepLanes` lanes, on tiles of `kTileRows` rows. All
// int32 operations wrap around, so only the final sum has to be in range.
#if defined(OI_ENGINE_KERNELS_INTEGER_ARITHMETIC_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OI_ENGINE_KERNELS_INTEGER_ARITHMETIC_INL_H_
#undef OI_ENGINE_KERNELS_INTEGER_ARITHMETIC_INL_H_
#else
#define OI_ENGINE_KERNELS_INTEGER_ARITHMETIC_INL_H_
#endif

#include <cstdint>

#include "engine/kernels/microkernel-inl.h"
#include "engine/kernels/quantized_gemm.h"

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {

using Int32Tag = hn::ScalableTag<int32_t>;
using FloatTag = hn::ScalableTag<float>;
using Int32Vector = hn::Vec<Int32Tag>;
using FloatVector = hn::Vec<FloatTag>;
inline constexpr Int32Tag kInt32Tag;
inline constexpr FloatTag kFloatTag;
inline constexpr int64_t kLanes = kLaneCount<int32_t>;
inline constexpr int64_t kWidth = kPanelWidth<int32_t>;

// Rounds to the nearest integer. Unlike hn::NearestInt, it has no fix-up for values out of range.
HWY_INLINE Int32Vector RoundToInt32(FloatVector x) {
  Int32Vector result;
  asm("vcvtps2dq %1, %0" : "=v"(result.raw) : "v"(x.raw));
  return result;
}

// The statements are volatile, since GCC would otherwise schedule all multiplications of a tile
// first, and spill registers.
#define OI_DEFINE_INSTRUCTION(name, mnemonic)                                         \
  HWY_INLINE Int32Vector name(Int32Vector a, Int32Vector b) {                         \
    Int32Vector result;                                                               \
    asm volatile(mnemonic " %2, %1, %0" : "=v"(result.raw) : "v"(a.raw), "v"(b.raw)); \
    return result;                                                                    \
  }
OI_DEFINE_INSTRUCTION(AddInt16, "vpaddw")
OI_DEFINE_INSTRUCTION(DotInt16Pairs, "vpmaddwd")
OI_DEFINE_INSTRUCTION(DotUint8Pairs, "vpmaddubsw")  // It saturates to int16.
OI_DEFINE_INSTRUCTION(PackToInt16, "vpackssdw")     // These work within 128-bit blocks.
OI_DEFINE_INSTRUCTION(PackToUint8, "vpackuswb")
#undef OI_DEFINE_INSTRUCTION

// Adds adjacent int16 values. The factors stay in memory, since the tile uses every register.
HWY_INLINE Int32Vector AddInt16Pairs(Int32Vector pairs) {
  static constexpr struct alignas(64) {
    int32_t lanes[16];
  } kOnes = {{0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001,
              0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001}};
  asm volatile("vpmaddwd %1, %0, %0" : "+v"(pairs.raw) : "m"(kOnes));
  return pairs;
}

HWY_INLINE void AccumulateInt32(Int32Vector term, Int32Vector& sum) {
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(term.raw));
}

// Winograd's inner product: a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1. The last two terms
// are the offsets of the row and the column. It replaces every second multiplication by an
// addition, which more execution ports can run: 15% faster on Zen 3.
struct Int16Winograd {
  static constexpr IntegerFormat kFormat = IntegerFormat::kInt16;
  static constexpr int kStepLanes = 2;
  static constexpr int kTileRows = 4;

  // The sum of a row's value and a weight must fit in int16. Rows have the larger outliers.
  static constexpr float kMaxRowValue = 20479;
  static constexpr float kMaxWeight = 12288;

  static HWY_INLINE Int32Vector ComputeInitialSum(Int32Vector row_offset,
                                                  Int32Vector column_offset) {
    return hn::Neg(hn::Add(row_offset, column_offset));
  }
  static HWY_INLINE void Accumulate(const Int32Vector* a, const Int32Vector* b, Int32Vector& sum) {
    const Int32Vector first = AddInt16(a[0], b[1]);
    AccumulateInt32(DotInt16Pairs(first, AddInt16(a[1], b[0])), sum);
  }
};

// The offsets of both uint8 arithmetics are the row's zero point and the column's sum.
struct Uint8Offsets {
  static constexpr IntegerFormat kFormat = IntegerFormat::kUint8;

  static HWY_INLINE Int32Vector ComputeInitialSum(Int32Vector zero_point, Int32Vector column_sum) {
    return hn::Neg(hn::Mul(zero_point, column_sum));
  }
};

// Sums four products in int16 before widening them. Packing limits the positive and the negative
// weights of each such group to a total magnitude of 128, and 255 * 128 fits in int16.
struct Uint8Quads : Uint8Offsets {
  static constexpr int kStepLanes = 2;
  static constexpr int kTileRows = 4;

  // With more remainder steps per regular step, the int16 format is faster.
  static constexpr double kMaxRemainderRatio = 0.3;

  // Returns the int16 sum that value number `index` of a step is a term of.
  static constexpr int GetGroup(int index) { return index / 2 % 2; }

  static HWY_INLINE void Accumulate(const Int32Vector* a, const Int32Vector* b, Int32Vector& sum) {
    const Int32Vector first = DotUint8Pairs(a[0], b[0]);
    AccumulateInt32(AddInt16Pairs(AddInt16(first, DotUint8Pairs(a[1], b[1]))), sum);
  }
};

#if HWY_TARGET == HWY_AVX3
struct Int16Vnni {
  static constexpr IntegerFormat kFormat = IntegerFormat::kInt16;
  static constexpr int kStepLanes = 1;
  static constexpr int kTileRows = 6;
  static constexpr float kMaxRowValue = 32767;
  static constexpr float kMaxWeight = 32767;

  static HWY_INLINE Int32Vector ComputeInitialSum(Int32Vector, Int32Vector) {
    return hn::Zero(kInt32Tag);
  }
  static HWY_INLINE void Accumulate(const Int32Vector* a, const Int32Vector* b, Int32Vector& sum) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a->raw), "v"(b->raw));
  }
};

struct Uint8Vnni : Uint8Offsets {
  static constexpr int kStepLanes = 1;
  static constexpr int kTileRows = 6;
  static constexpr double kMaxRemainderRatio = 0.8;

  // The instruction widens each product, so only the range of int8 limits a weight.
  static constexpr int GetGroup(int index) { return index; }

  static HWY_INLINE void Accumulate(const Int32Vector* a, const Int32Vector* b, Int32Vector& sum) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a->raw), "v"(b->raw));
  }
};
#endif

template <typename Arithmetic>
inline constexpr int kValuesPerLane = Arithmetic::kFormat == IntegerFormat::kInt16 ? 2 : 4;

// The number of int32 values in one entry of IntegerWeights::remainders.
template <typename Arithmetic>
inline constexpr int64_t kRemainderLanes = 1 + Arithmetic::kStepLanes * kWidth;

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
