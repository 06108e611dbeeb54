// The declarations that a module's inputs require in its rank profile and in the enclosing schema.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/application/feature_adapters.h"
#include "config/application/profile_context.h"
#include "expression/expression_module.h"

namespace oi {

struct SchemaRequirements {
  // Written to the generated profile.
  std::vector<std::string> query_inputs;  // Lines of the `inputs` block.
  std::vector<std::string> placeholders;  // Formatted function blocks.

  // Declarations that the user must provide, formatted for copying.
  std::string fields;
  std::string constants;
  std::string functions;
  std::string features;

  // Information for the user, formatted.
  std::string existing_fields;
  std::string query_values;  // Every query input, including the inherited ones.
  std::string notes;
};

// For each adapter or token feature, the features that it reads.
using FeatureSources = std::map<std::string, std::vector<TypedFeature>>;

// Throws if an input's feature name is invalid in a schema.
SchemaRequirements GetSchemaRequirements(const ExpressionModule& module,
                                         const ProfileContext& context,
                                         const FeatureSources& sources);

// Returns instructions for the user: what to add to the schema, and how to rank with the profile.
std::string FormatProfileUsage(const ExpressionModule& module,
                               const SchemaRequirements& requirements,
                               const ProfileContext& context);

}  // namespace oi
