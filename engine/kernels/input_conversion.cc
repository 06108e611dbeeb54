#include "engine/kernels/input_conversion.h"

#include <type_traits>

#include "engine/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/kernels/input_conversion.cc"
#include "hwy/foreach_target.h"
// Highway's other headers must follow foreach_target.h.
#include "engine/kernels/bfloat16-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace oi::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Storage types of the 16-bit floating-point formats.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <typename Element, class D>
HWY_INLINE hn::Vec<D> LoadAndConvert(D d, const Element* src) {
  const hn::RebindToSigned<D> integers;
  if constexpr (std::is_integral_v<Element> && sizeof(Element) == 1) {
    return hn::ConvertTo(d, hn::PromoteTo(integers, hn::LoadU(hn::Rebind<Element, D>(), src)));
  } else if constexpr (std::is_integral_v<Element>) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<Element, D>(), src));
  } else {
    const auto encoded = hn::LoadU(hn::Rebind<uint16_t, D>(), &src->bits);
    // Both formats have the sign in the same bit, so this also provides a float16's sign.
    const auto high = PromoteBFloat16(d, encoded);
    if constexpr (std::is_same_v<Element, BFloat16>) return high;
    const auto bits = hn::PromoteTo(integers, encoded);
    // Rebias the exponent, or keep it all ones for infinity and NaN. A subnormal is a multiple of
    // 2^-24.
    const auto magnitude = hn::And(bits, hn::Set(integers, 0x7fff));
    const auto bias = hn::IfThenElse(hn::Lt(magnitude, hn::Set(integers, 0x7c00)),
                                     hn::Set(integers, 112 << 23), hn::Set(integers, 224 << 23));
    const auto normal = hn::BitCast(d, hn::Add(hn::ShiftLeft<13>(magnitude), bias));
    const auto subnormal = hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24F));
    const auto is_subnormal = hn::RebindMask(d, hn::Lt(magnitude, hn::Set(integers, 0x400)));
    return hn::CopySignToAbs(hn::IfThenElse(is_subnormal, subnormal, normal), high);
  }
}

template <typename Element, typename Cell>
bool ConvertElements(const std::byte* elements, int64_t count, std::byte* cells) {
  const auto* src = reinterpret_cast<const Element*>(elements);
  auto* dst = reinterpret_cast<Cell*>(cells);
  const hn::ScalableTag<Cell> d;
  const int64_t last_vector_start = count - static_cast<int64_t>(hn::MaxLanes(d));
  if (last_vector_start < 0) {
    const hn::CappedTag<Cell, 1> single_lane;
    for (int64_t i = 0; i < count; ++i) dst[i] = hn::GetLane(LoadAndConvert(single_lane, src + i));
    return true;
  }
  for (int64_t i = 0; i < last_vector_start; i += hn::MaxLanes(d))
    hn::StoreU(LoadAndConvert(d, src + i), d, dst + i);
  hn::StoreU(LoadAndConvert(d, src + last_vector_start), d, dst + last_vector_start);
  return true;
}

bool ConvertInt64Elements(const std::byte* elements, int64_t count, std::byte* cells) {
  constexpr auto kMaxExact = static_cast<int64_t>(kMaxExactInteger);
  const auto* src = reinterpret_cast<const int64_t*>(elements);
  auto* dst = reinterpret_cast<double*>(cells);
  bool all_exact = true;
  int64_t i = 0;
  // x86 has no vector conversion from int64 to double before AVX-512.
  if constexpr (HWY_TARGET <= HWY_AVX3) {
    const hn::ScalableTag<int64_t> d;
    const hn::ScalableTag<double> doubles;
    for (; i + static_cast<int64_t>(hn::MaxLanes(d)) <= count; i += hn::MaxLanes(d)) {
      const auto x = hn::LoadU(d, src + i);
      all_exact &= hn::AllFalse(
          d, hn::Or(hn::Lt(x, hn::Set(d, -kMaxExact)), hn::Gt(x, hn::Set(d, kMaxExact))));
      hn::StoreU(hn::ConvertTo(doubles, x), doubles, dst + i);
    }
  }
  for (; i < count; ++i) {
    all_exact &= src[i] >= -kMaxExact && src[i] <= kMaxExact;
    dst[i] = static_cast<double>(src[i]);
  }
  return all_exact;
}

template <typename Cell>
bool AreAllInRange(const std::byte* cells, int64_t count, double low, double high) {
  const auto* values = reinterpret_cast<const Cell*>(cells);
  const hn::ScalableTag<double> d;
  const hn::Rebind<Cell, decltype(d)> narrow;
  int64_t i = 0;
  for (; i + static_cast<int64_t>(hn::MaxLanes(d)) <= count; i += hn::MaxLanes(d)) {
    hn::Vec<decltype(d)> x;
    if constexpr (std::is_same_v<Cell, double>) {
      x = hn::LoadU(narrow, values + i);
    } else {
      x = hn::PromoteTo(d, hn::LoadU(narrow, values + i));
    }
    if (!hn::AllTrue(d, hn::And(hn::Ge(x, hn::Set(d, low)), hn::Le(x, hn::Set(d, high)))))
      return false;
  }
  for (; i < count; ++i) {
    if (!(values[i] >= low && values[i] <= high)) return false;
  }
  return true;
}

}  // namespace

ConversionKernel GetConversionKernel(ElementType type) {
  switch (type) {
    case ElementType::kInt64:
      return ConvertInt64Elements;
    case ElementType::kInt32:
      return ConvertElements<int32_t, double>;
    case ElementType::kInt8:
      return ConvertElements<int8_t, float>;
    case ElementType::kUint8:
      return ConvertElements<uint8_t, float>;
    case ElementType::kFloat16:
      return ConvertElements<Float16, float>;
    case ElementType::kBFloat16:
      return ConvertElements<BFloat16, float>;
    default:
      return nullptr;
  }
}

RangeCheckKernel GetRangeCheckKernel(CellType cell) {
  return cell == CellType::kDouble ? AreAllInRange<double> : AreAllInRange<float>;
}

}  // namespace oi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oi {

ConversionKernel SelectConversionKernel(SimdTarget simd, ElementType type) {
  return OI_DISPATCH(simd, GetConversionKernel)(type);
}

RangeCheckKernel SelectRangeCheckKernel(SimdTarget simd, CellType cell) {
  return OI_DISPATCH(simd, GetRangeCheckKernel)(cell);
}

}  // namespace oi
#endif
