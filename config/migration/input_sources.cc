#include "config/migration/input_sources.h"

#include <re2/re2.h>

#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "config/schema/type_inference.h"

namespace oi::migration {
namespace {

// Returns `source` without whitespace, quotes and a `rankingExpression` wrapper.
std::string NormalizeSource(std::string source) {
  static const RE2 kIgnored(R"([\s"'])");
  static const RE2 kFunction(R"(^(?:rankingExpression\((\w+)\)|(\w+)\(\))$)");
  RE2::GlobalReplace(&source, kIgnored, "");
  RE2::Replace(&source, kFunction, R"(\1\2)");
  return source;
}

bool IsNumberLiteral(const std::string& text) {
  static const RE2 kNumber(R"(-?\d+(\.\d+)?([eE][-+]?\d+)?)");
  return RE2::FullMatch(text, kNumber);
}

InputSource ResolveSource(const std::vector<schema::ProfileScope>& scopes, const ModelUse& use,
                          const std::string& onnx_name) {
  const std::string feature = NormalizeSource(FindVespaName(use.model.inputs, onnx_name));
  if (IsNumberLiteral(feature)) return {onnx_name, feature, {}, true};
  std::optional<schema::FeatureType> type;
  bool is_per_query = true;
  for (const schema::ProfileScope& scope : scopes) {
    const schema::InferredFeature inferred = InferFeature(scope, feature);
    // A base profile may leave the definition to the profiles that inherit it.
    if (!inferred.type && !scope.functions().contains(feature)) continue;
    if (!inferred.type) {
      type.reset();
      break;
    }
    if (type && type != inferred.type) {
      ThrowUnsupported("{} has the types {} and {} in the profiles that inherit it",
                       Printable(feature), ToString(*type), ToString(*inferred.type));
    }
    type = inferred.type;
    is_per_query &= inferred.is_per_query;
  }
  if (!type) ThrowUnsupported("the type of {} cannot be inferred", Printable(feature));
  // onnx() orders d10 before d2, and a generated profile does not.
  constexpr size_t kMaxRank = 10;
  if (!type->ToDense() || type->dimensions.size() > kMaxRank) {
    ThrowUnsupported("expected at most {} indexed dimensions, but {} has the type {}", kMaxRank,
                     Printable(feature), ToString(*type));
  }
  return {onnx_name, feature, *type, is_per_query};
}

}  // namespace

std::vector<InputSource> ResolveInputSources(const schema::ApplicationPackage& package,
                                             const ModelUse& use,
                                             const std::vector<std::string>& onnx_names) {
  const std::vector<schema::ProfileScope> scopes =
      FindInheritingScopes(package, use.schema->name, use.profile->name);
  std::vector<InputSource> sources;
  sources.reserve(onnx_names.size());
  for (const std::string& name : onnx_names) sources.push_back(ResolveSource(scopes, use, name));
  return sources;
}

bool IsReadable(const InputSource& input, const ProfileContext& context) {
  if (IsNumberLiteral(input.feature)) return false;
  const FeatureDeclaration declaration = context.FindFeature(input.feature);
  const bool needs_copy =
      declaration.forbids_placeholder && declaration.scope != FeatureDeclaration::Scope::kVisible;
  return declaration.HasRequiredType() && declaration.type == input.type &&
         declaration.is_per_query == input.is_per_query && !needs_copy;
}

}  // namespace oi::migration
