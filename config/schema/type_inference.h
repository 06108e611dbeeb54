// Infers the type of a ranking expression in a rank profile, as Vespa's config server does.
#pragma once

#include <optional>
#include <string_view>

#include "config/schema/profile_scope.h"

namespace oi::schema {

struct InferredFeature {
  // Empty if it cannot be inferred, as for the output of a model or an undeclared input.
  std::optional<FeatureType> type;
  bool is_per_query = false;  // Whether it provably reads only query inputs and constants.
};

// Never throws for an invalid `expression`, whose type is unknown.
InferredFeature InferFeature(const ProfileScope& scope, std::string_view expression);

}  // namespace oi::schema
