// Rejects a profile that does not fit into its application package.
#pragma once

#include <string>

#include "config/phase_cost.h"
#include "config/schema/package.h"
#include "expression/expression_module.h"

namespace oi {

// Throws if the schema `schema_name` already has a profile called `name`. `package` must have been
// read without the generated profile that is being replaced.
void CheckProfileNameIsFree(const schema::ApplicationPackage& package,
                            const std::string& schema_name, const std::string& name);

// Throws if a global phase would evaluate `module` far more slowly than it evaluates `onnx()`.
void CheckGlobalPhaseCost(const schema::ApplicationPackage& package, const std::string& schema_name,
                          const ExpressionModule& module, const PhaseCost& cost);

}  // namespace oi
