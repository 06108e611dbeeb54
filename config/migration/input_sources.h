// The rank features that an `onnx-model` passes to its model.
#pragma once

#include <string>
#include <vector>

#include "config/application/profile_context.h"
#include "config/migration/model_uses.h"

namespace oi::migration {

struct InputSource {
  std::string onnx_name;
  std::string feature;  // `attribute(x)`, `query(x)`, `constant(x)`, a function name, or a number.
  schema::FeatureType type;
  bool is_per_query = false;

  bool operator==(const InputSource&) const = default;
};

// Returns the source of each of `onnx_names`. `package` may be an edited version of the one that
// contains `use`. Throws unless each source has one dense type wherever Vespa evaluates `use`.
std::vector<InputSource> ResolveInputSources(const schema::ApplicationPackage& package,
                                             const ModelUse& use,
                                             const std::vector<std::string>& onnx_names);

// Whether the generated profile of `context` can read `input` by its name, without a copy.
bool IsReadable(const InputSource& input, const ProfileContext& context);

}  // namespace oi::migration
