#include "config/application/package_checks.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "base/error.h"
#include "base/strings.h"
#include "config/schema/profile_scope.h"

namespace oi {

void CheckProfileNameIsFree(const schema::ApplicationPackage& package,
                            const std::string& schema_name, const std::string& name) {
  const schema::Schema* target = package.FindSchema(schema_name);
  const schema::RankProfile* existing =
      target == nullptr ? nullptr : package.FindProfile(*target, name);
  if (existing == nullptr) return;
  throw MakeError(ErrorCode::kFileConflict, "{} already declares a rank profile called {}",
                  existing->range.FormatLocation(), Quoted(name))
      .AddFix("choose another model name with", {"name", "", name + "_model"});
}

void CheckGlobalPhaseCost(const schema::ApplicationPackage& package, const std::string& schema_name,
                          const ExpressionModule& module, const PhaseCost& cost) {
  if (!IsFarSlowerThanOnnx(cost)) return;
  std::set<std::string_view> functions;
  for (const ExpressionModule::Function& function : module.functions)
    functions.insert(function.name);

  for (const schema::Schema& candidate : package.schemas()) {
    if (!std::ranges::contains(package.GetLineage(candidate, /*follows_documents=*/false),
                               schema_name, &schema::Schema::name)) {
      continue;
    }
    for (const schema::ProfileScope& scope : GetProfileScopes(package, candidate)) {
      if (!scope.Inherits(module.name)) continue;
      for (const schema::Reference& call :
           scope.FindPhaseReferences(schema::Phase::Kind::kGlobal)) {
        if (!functions.contains(call.name) || scope.functions().contains(call.name)) continue;
        throw MakeError(ErrorCode::kUnsupported,
                        "{}: the global-phase of rank profile {} would evaluate {} in Java, where "
                        "each hit takes an estimated {}",
                        call.range.FormatLocation(), Quoted(scope.lineage().front()->name),
                        call.name, FormatPhaseCost(cost))
            .AddFix({"call it in the second-phase"})
            .AddFix({"list it in match-features so that content nodes compute it"})
            .AddFix({"keep onnx() in this phase"})
            .AddFix("accept the cost with", {"force"});
      }
    }
  }
}

}  // namespace oi
