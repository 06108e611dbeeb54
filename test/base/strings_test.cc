#include "base/strings.h"

#include <gtest/gtest.h>

namespace oi {
namespace {

TEST(Strings, QuotedEscapesControlCharactersAndInvalidUtf8) {
  EXPECT_EQ(Quoted("bøker \"x\"\n\x1b[2J\xff\xc2\x9b"), R"("bøker \"x\"\x0a\x1b[2J\xff\xc2\x9b")");
}

}  // namespace
}  // namespace oi
