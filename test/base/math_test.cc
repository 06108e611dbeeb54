#include "base/math.h"

#include <gtest/gtest.h>

namespace oi {
namespace {

TEST(Math, CeilDivRoundsUpOnlyWithARemainder) {
  EXPECT_EQ(CeilDiv(0, 4), 0);
  EXPECT_EQ(CeilDiv(8, 4), 2);
  EXPECT_EQ(CeilDiv(9, 4), 3);
}

TEST(Math, RoundUpReturnsTheNextMultiple) {
  EXPECT_EQ(RoundUp(0, 6), 0);
  EXPECT_EQ(RoundUp(12, 6), 12);
  EXPECT_EQ(RoundUp(13, 6), 18);
}

}  // namespace
}  // namespace oi
