#include "base/limits.h"

#include <gmock/gmock.h>

#include "test/support/errors.h"

namespace oi {
namespace {

using ::testing::HasSubstr;

TEST(Limits, ErrorsNameTheLimit) {
  Limits limits;
  limits.Set("rank", 4);
  EXPECT_THAT(CaptureErrorMessage([&] { limits.Check(&Limits::rank, 5); }),
              HasSubstr(R"(Options::limits = {{"rank", )"));
  EXPECT_THAT(CaptureErrorMessage([&] { limits.Set("nods", 5); }),
              HasSubstr("did you mean \"nodes\"?"));
}

}  // namespace
}  // namespace oi
