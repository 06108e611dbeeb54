#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "config/application.h"
#include "config/application/definition.h"
#include "config/application/fitted_profile.h"
#include "config/application/package_checks.h"
#include "config/phase_cost.h"

namespace oi {
namespace {

// A content node needs about 300 bytes for each cell while it loads a JSON constant, so only small
// constants are JSON. Vespa warns about subdirectories and .tbf files in constants/, so file names
// are prefixed with the schema name instead, and .tbf files are written to files/.
AtomicFileSet::Part MakePartForConstant(const ExpressionModule::Constant& constant,
                                        const std::string& schema, bool always_binary) {
  constexpr int64_t kMaxJsonCells = 1024;
  const bool is_binary = always_binary || constant.value.cells.size() > kMaxJsonCells;
  return MakeConstantPart(
      absl::StrCat(is_binary ? "files/" : "constants/", schema, ".", constant.name), constant.value,
      is_binary ? ConstantFormat::kBinary : ConstantFormat::kJson);
}

}  // namespace

Deployment WriteProfile(const Program& program, const Path& application,
                        const std::string& requested_schema, const DeploymentOptions& options) {
  const ProfileContext context =
      ProfileContext::Read(application, {requested_schema, program.name, options.parent});
  const std::string& schema = context.target().schema;
  CheckProfileNameIsFree(context.package(), schema, program.name);
  const FittedProfile profile = FitProfile(program, context, options.axis_sources);
  const ExpressionModule& module = profile.code.module;
  const PhaseCosts costs = EstimatePhaseCosts(profile.program);
  if (!options.force) CheckGlobalPhaseCost(context.package(), schema, module, costs.global_phase);

  const DefinitionFile definition = {.path = context.GetPath(),
                                     .keyword = "rank-profile",
                                     .parent = options.parent,
                                     .preamble = profile.preamble,
                                     .make_constant_part =
                                         [&](const ExpressionModule::Constant& constant) {
                                           return MakePartForConstant(constant, schema,
                                                                      options.binary_constants);
                                         },
                                     .format_constant_name =
                                         [](const ExpressionModule::Constant& constant) {
                                           return "constant(" + constant.name + ")";
                                         },
                                     .expression_prefix = "schemas/" + schema + ".",
                                     .expression_base_directory = "schemas/"};

  Deployment deployment = {WriteDefinition(profile.code, definition, application, options)};
  if (context.schema() == nullptr) {
    const std::vector<std::string> schemas =
        schema::ApplicationPackage::ListSchemaNames(application);
    deployment.usage =
        absl::StrCat("The application has no schemas/", schema, ".sd yet",
                     schemas.empty() ? "" : FormatSuggestion(schema, schemas), "\n\n");
  }
  deployment.usage +=
      FormatProfileUsage(module, profile.requirements, context) + FormatPhaseCosts(costs);
  return deployment;
}

}  // namespace oi
