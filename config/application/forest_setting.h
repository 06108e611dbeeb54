// The rank property `vespa.eval.use_fast_forest` applies to every forest of a profile, and narrows
// its features and thresholds to float. That is exact only for the forests that we generate.
#pragma once

#include <string>

#include "config/application/profile_context.h"

namespace oi {

struct ForestSetting {
  std::string block;  // The formatted `rank-properties`, or empty.
  std::string note;   // For the user.
};

// Sets the property unless it could change the scores of the user's own forests, or conflict with
// the rank properties of a profile that is inherited beside the generated one.
ForestSetting SelectForestSetting(const ProfileContext& context);

}  // namespace oi
