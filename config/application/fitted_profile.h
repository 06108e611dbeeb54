// Generates the contents of a rank profile that fits into an existing schema.
#pragma once

#include <string>
#include <vector>

#include "config/application.h"
#include "config/application/schema_requirements.h"
#include "config/codegen.h"

namespace oi {

struct FittedProfile {
  Program program;  // With the bindings and the stages that `code` was emitted for.
  CodegenResult code;
  // The formatted blocks that precede the module's constants and functions: placeholders, adapters,
  // inputs and rank properties. Some may be empty.
  std::vector<std::string> preamble;
  SchemaRequirements requirements;
};

// Reads each input with the type that the package declares, and generates adapters for mapped and
// packed features. Declares nothing that the profile inherits. Writes no file. Throws if a feature
// cannot provide its input, or would lose tokens that the user has not bounded.
FittedProfile FitProfile(Program program, const ProfileContext& context,
                         const AxisSources& axis_sources = {});

}  // namespace oi
