#include "tensor/tensor.h"

#include <gmock/gmock.h>

#include <cmath>

#include "tensor/element_type.h"
#include "tensor/vespa_strings.h"
#include "test/support/errors.h"

namespace oi {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(TensorType, SortsDimensionsByName) {
  EXPECT_EQ(ToString(TensorType::Parse("tensor<float>( d2[3], d10[2] )")),
            "tensor<float>(d10[2],d2[3])");
}

TEST(TensorType, RejectsMappedUnboundAndEmptyDimensions) {
  EXPECT_THAT(CaptureErrorMessage([] { TensorType::Parse("tensor(x[2],y{})"); }),
              HasSubstr("mapped dimension"));
  EXPECT_THAT(CaptureErrorMessage([] { TensorType::Parse("tensor(x[])"); }),
              HasSubstr("is not a type"));
  EXPECT_THAT(CaptureErrorMessage([] { TensorType::Parse("tensor(x[0])"); }),
              HasSubstr("at least one cell"));
}

TEST(Tensor, PrintsATransposedView) {
  const Array cells =
      Array::FromValues(CellType::kFloat, {2, 3}, std::vector<double>{1, 2, 3, 4, 5, 0.5});
  const Tensor tensor{TensorType::Parse("tensor<float>(a[3],b[2])"),
                      cells.Transpose(std::vector{1, 0})};
  EXPECT_EQ(ToLiteral(tensor), "tensor<float>(a[3],b[2]):[[1,4],[2,5],[3,0.5]]");
}

TEST(Shape, RejectsCellCountOverflow) {
  EXPECT_THAT(CaptureErrorMessage([] { CountCells({0, int64_t{1} << 40, int64_t{1} << 40}); }),
              HasSubstr("more cells"));
}

TEST(ElementType, EverySmallFloatBitPatternRoundTrips) {
  using enum ElementType;
  for (const ElementType type :
       {kFloat16, kBFloat16, kFloat8E4M3Fn, kFloat8E4M3Fnuz, kFloat8E5M2, kFloat8E5M2Fnuz,
        kFloat4E2M1, kFloat8E8M0, kFloat6E2M3, kFloat6E3M2}) {
    double highest = 0;
    for (uint32_t bits = 0; bits < 1U << GetElementInfo(type).bits; ++bits) {
      double value = 0;
      uint32_t encoded = 0;
      DecodeElements(type, &bits, {&value, 1});
      EncodeElements(type, {&value, 1}, &encoded);
      if (std::isfinite(value)) highest = std::max(highest, value);
      ASSERT_TRUE(encoded == bits || std::isnan(value)) << ToString(type) << " " << bits;
    }
    EXPECT_EQ(highest, GetElementInfo(type).highest) << ToString(type);
  }
}

TEST(ElementType, IntegerAboveExactRangeDecodesAboveIt) {
  const std::vector<int64_t> integers = {int64_t{1} << 53, (int64_t{1} << 53) + 1};
  std::vector<double> values(2);
  DecodeElements(ElementType::kInt64, integers.data(), values);
  EXPECT_THAT(values, ElementsAre(kMaxExactInteger, testing::Gt(kMaxExactInteger)));
}

TEST(VespaStrings, HashMatchesVespa) { EXPECT_EQ(HashString("news"), -7.8207464634780225e+70); }

}  // namespace
}  // namespace oi
