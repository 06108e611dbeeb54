#pragma once

#include <cstdint>
#include <memory>

#include "operations/derived/text.h"
#include "operations/values/value.h"

namespace oi::ops {

// `tokens` is a Datum of the kind kTokens and of rank 2. Returns the float count of each of the
// `gram_count` n-grams of `matcher`, for each row.
Value CountTokenNgrams(const Datum& tokens, std::shared_ptr<const NgramMatcher> matcher,
                       int64_t gram_count);

}  // namespace oi::ops
