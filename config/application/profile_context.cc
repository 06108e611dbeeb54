#include "config/application/profile_context.h"

#include <re2/re2.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "config/schema/type_inference.h"
#include "expression/features.h"

namespace oi {
namespace {

using schema::ProfileScope;

std::string SelectSchema(const std::string& requested, const std::vector<std::string>& schemas) {
  if (requested.empty() && schemas.size() != 1) {
    throw MakeError(ErrorCode::kInvalidOption, "expected 1 schema in the application, found {}",
                    schemas.size())
        .AddFix("select one with", {"schema", "", schemas.empty() ? "" : schemas[0]});
  }
  const std::string& schema = requested.empty() ? schemas[0] : requested;
  if (!RE2::FullMatch(schema, R"([A-Za-z_]\w*)")) {
    throw MakeError(ErrorCode::kInvalidOption, "invalid schema name {}", Quoted(schema))
        .AddFix("set an identifier of letters, digits and _ with", {"schema"});
  }
  return schema;
}

std::string FormatProfilePath(const ProfileTarget& target) {
  return absl::StrCat("schemas/", target.schema, "/", target.name, ".profile");
}

template <typename Item>
const Item* FindVisibleItem(const ProfileScope::ItemMap<Item>& items, const std::string& name) {
  const auto found = items.find(name);
  return found == items.end() ? nullptr : found->second;
}

bool IsPlaceholder(const schema::Function& function) {
  return function.expression.text.text().contains(function.name + kPlaceholderSuffix);
}

// Combines the declarations of a function or a query input in `scopes`.
FeatureDeclaration MergeDeclarations(std::span<const ProfileScope> scopes,
                                     const std::string& feature, const std::string& name,
                                     bool is_function, FeatureDeclaration::Scope kind) {
  FeatureDeclaration merged{.is_per_query = true};
  bool has_conflict = false;
  for (const ProfileScope& scope : scopes) {
    const schema::Function* function = FindVisibleItem(scope.functions(), name);
    const schema::Input* input = is_function ? nullptr : FindVisibleItem(scope.inputs(), name);
    if (is_function ? function == nullptr : input == nullptr) continue;
    const schema::InferredFeature inferred = InferFeature(scope, feature);
    merged.is_per_query &= inferred.is_per_query;
    has_conflict |= merged.type && inferred.type && merged.type != inferred.type;
    merged.scope = kind;
    if (merged.type) continue;
    merged.type = inferred.type;
    merged.range = is_function ? function->range : input->range;
    merged.input = input;
  }
  if (merged.scope != kind) return {};
  if (has_conflict) merged = {.scope = kind, .range = merged.range};
  return merged;
}

}  // namespace

ProfileContext ProfileContext::Read(const Path& application, ProfileTarget target) {
  target.schema =
      SelectSchema(target.schema, schema::ApplicationPackage::ListSchemaNames(application));
  auto package = std::make_shared<const schema::ApplicationPackage>(
      schema::ApplicationPackage::Read(application, {FormatProfilePath(target)}));
  return {std::move(package), std::move(target)};
}

ProfileContext::ProfileContext(std::shared_ptr<const schema::ApplicationPackage> package,
                               ProfileTarget target)
    : package_(std::move(package)),
      target_(std::move(target)),
      schema_(package_->FindSchema(target_.schema)) {
  schema::RankProfile pending{.name = target_.name};
  if (!target_.parent.empty()) pending.parents.push_back({target_.parent});
  pending_ = std::make_shared<const schema::RankProfile>(std::move(pending));
  CheckParent();
  if (schema_ == nullptr) return;

  inherited_.emplace(*package_, *schema_, pending_.get());
  if (inherited_->Inherits(target_.name)) {
    throw MakeError(ErrorCode::kInvalidOption,
                    "the profile {} cannot inherit {}, which inherits it", Quoted(target_.name),
                    Quoted(target_.parent))
        .AddFix("select a profile that does not use the model with", {"inherits"});
  }
  for (ProfileScope& scope : GetProfileScopes(*package_, *schema_, pending_.get())) {
    if (scope.Inherits(target_.name)) {
      descendants_.push_back(std::move(scope));
    } else if (!std::ranges::contains(inherited_->lineage(), scope.lineage()[0])) {
      unrelated_.push_back(std::move(scope));
    }
  }
}

void ProfileContext::CheckParent() const {
  const std::string& parent = target_.parent;
  if (parent.empty() || parent == "default" || parent == "unranked") return;
  if (!RE2::FullMatch(parent, R"([A-Za-z_][\w-]*)") || parent == target_.name) {
    throw MakeError(ErrorCode::kInvalidOption, "the profile {} cannot inherit {}",
                    Quoted(target_.name), Quoted(parent))
        .AddFix("set the name of one other rank profile with", {"inherits"});
  }
  if (schema_ != nullptr && package_->FindProfile(*schema_, parent) != nullptr) return;
  std::vector<std::string> names;
  if (schema_ != nullptr) {
    for (const schema::RankProfile& profile : schema_->profiles) names.push_back(profile.name);
  }
  ThrowError(ErrorCode::kInvalidOption, "the schema {} has no rank profile {} to inherit{}",
             Quoted(target_.schema), Quoted(parent), FormatSuggestion(parent, names));
}

std::string ProfileContext::GetPath() const { return FormatProfilePath(target_); }

FeatureDeclaration ProfileContext::FindFeature(const std::string& feature) const {
  using enum FeatureDeclaration::Scope;
  static const RE2 kAttribute(R"(attribute\(([\w.]+)\))");
  if (schema_ == nullptr) return {};
  if (std::string name; RE2::FullMatch(feature, kAttribute, &name)) {
    std::optional<schema::FieldInfo> field = package_->FindField(*schema_, name);
    if (!field) return {};
    return {.scope = kVisible,
            .type = schema::FeatureType::Parse(field->type).value_or(schema::FeatureType()),
            .range = field->range,
            .field = std::move(field)};
  }
  const auto [kind, name] = ParseFeatureSource(feature);
  if (kind == FeatureSource::Kind::kQuery) return FindInProfiles(feature, name, false);
  const schema::Constant* constant = FindVisibleItem(inherited_->constants(), name);
  if (constant != nullptr) return {kVisible, constant->type, true, constant->range};
  if (kind == FeatureSource::Kind::kBareName) return FindInProfiles(feature, name, true);
  if (kind == FeatureSource::Kind::kConstant) return {};

  // A call with arguments is of a rank feature, unless some profile has a function of that name.
  const std::string callee = feature.substr(0, feature.find('('));
  const auto defines_callee = [&](const ProfileScope& scope) {
    return scope.functions().contains(callee);
  };
  if (!defines_callee(*inherited_)) {
    const bool is_function = std::ranges::any_of(descendants_, defines_callee);
    return {.scope = is_function ? kDescendant : kNone};
  }
  const schema::InferredFeature inferred = InferFeature(*inherited_, feature);
  return {kVisible, inferred.type, inferred.is_per_query,
          inherited_->functions().at(callee)->range};
}

FeatureDeclaration ProfileContext::FindInProfiles(const std::string& feature,
                                                  const std::string& name, bool is_function) const {
  using enum FeatureDeclaration::Scope;
  const schema::Function* inherited =
      is_function ? FindVisibleItem(inherited_->functions(), name) : nullptr;
  FeatureDeclaration declaration;
  if (inherited == nullptr || !IsPlaceholder(*inherited)) {
    declaration = MergeDeclarations({&*inherited_, 1}, feature, name, is_function, kVisible);
  }
  if (declaration.scope == kNone) {
    declaration = MergeDeclarations(descendants_, feature, name, is_function, kDescendant);
  }
  if (declaration.scope == kNone) {
    declaration = MergeDeclarations(unrelated_, feature, name, is_function, kUnrelated);
  }
  // A placeholder is safe only if every other definition overrides it.
  const auto has_function = [&](const ProfileScope& scope) {
    return scope.functions().contains(name);
  };
  declaration.forbids_placeholder =
      is_function && (inherited != nullptr || std::ranges::any_of(unrelated_, has_function));
  return declaration;
}

}  // namespace oi
