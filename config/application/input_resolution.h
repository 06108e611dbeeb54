// Looks up the features of a program's inputs in an application package, and checks that they can
// provide those inputs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/application/feature_adapters.h"
#include "config/application/profile_context.h"
#include "expression/program.h"

namespace oi {

// An input that is bound to one feature.
struct InputFeature {
  FeatureDeclaration declaration;
  // The feature's layout, if the package declares a type that the input reads.
  std::optional<ShapeMatch> match;
  bool is_mask = false;  // Whether the input marks the tokens that a mapped feature has.
};

// Returns an entry for each input, which is empty for columns and token features. Rebinds a mask
// that has no binding of its own to the mapped feature that it describes. Throws one Error with a
// diagnostic for each input that the package's declaration contradicts.
std::vector<InputFeature> ResolveInputs(Program& program, const ProfileContext& context);

// Throws if `declaration` is of a field that cannot provide a cell of `port`.
void CheckFieldKind(const Port& port, const std::string& feature,
                    const FeatureDeclaration& declaration);

// Formats `attribute(e) has the type tensor(x[4]) in schemas/doc.sd:3`.
std::string DescribeDeclaration(const std::string& feature, const FeatureDeclaration& declaration);

}  // namespace oi
