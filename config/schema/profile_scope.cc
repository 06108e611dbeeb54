#include "config/schema/profile_scope.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace oi::schema {
namespace {

// Adds the `items` whose names are not yet in `map`.
template <typename Item>
void AddVisibleItems(const std::vector<Item>& items, ProfileScope::ItemMap<Item>& map) {
  for (const Item& item : items) map.emplace(item.name, &item);
}

// Returns the name of the function that `reference` would call.
std::string_view GetCalleeName(const Reference& reference) {
  const bool is_wrapper = reference.name == "rankingExpression" && reference.arguments.size() == 1;
  return is_wrapper ? reference.arguments[0].text() : std::string_view(reference.name);
}

}  // namespace

ProfileScope::ProfileScope(const ApplicationPackage& package, const Schema& schema,
                           const RankProfile* profile, const RankProfile* pending)
    : package_(&package), schema_(&schema), pending_(pending) {
  // Reverse postorder puts each profile before its ancestors, even one that it shares.
  std::set<const RankProfile*> visited;
  std::vector<std::pair<const RankProfile*, bool>> stack;  // With whether it has been expanded.
  if (profile != nullptr) stack.emplace_back(profile, false);
  while (!stack.empty()) {
    const auto [current, is_expanded] = stack.back();
    stack.pop_back();
    if (is_expanded) lineage_.push_back(current);
    if (!visited.insert(current).second) continue;
    stack.emplace_back(current, true);
    for (const RankProfile* parent : FindParents(*current, current->parents)) {
      stack.emplace_back(parent, false);
    }
  }
  std::ranges::reverse(lineage_);

  // The constants and models of a schema override those that a profile inherits.
  if (profile != nullptr) {
    AddVisibleItems(profile->constants, constants_);
    AddVisibleItems(profile->onnx_models, onnx_models_);
  }
  for (const Schema* owner : package.GetLineage(schema, /*follows_documents=*/false)) {
    AddVisibleItems(owner->constants, constants_);
    AddVisibleItems(owner->onnx_models, onnx_models_);
  }
  for (const RankProfile* owner : lineage_) {
    AddVisibleItems(owner->functions, functions_);
    AddVisibleItems(owner->inputs, inputs_);
    AddVisibleItems(owner->constants, constants_);
    AddVisibleItems(owner->onnx_models, onnx_models_);
    AddVisibleItems(owner->rank_properties, rank_properties_);
  }
  for (const auto& [name, input] : package.query_profile_inputs()) inputs_.emplace(name, &input);
}

// A parent is looked up from the schema that declares `profile`. One with the profile's own name is
// that of an inherited schema.
std::vector<const RankProfile*> ProfileScope::FindParents(
    const RankProfile& profile, const std::vector<ParentName>& names) const {
  const auto declares_profile = [&](const Schema& schema) {
    return std::ranges::any_of(schema.profiles,
                               [&](const RankProfile& other) { return &other == &profile; });
  };
  const auto owner = std::ranges::find_if(package_->schemas(), declares_profile);
  const std::vector<const Schema*> schemas = package_->GetLineage(
      owner == package_->schemas().end() ? *schema_ : *owner, /*follows_documents=*/true);
  std::vector<const RankProfile*> parents;
  for (const ParentName& name : names) {
    if (pending_ != nullptr && pending_ != &profile && pending_->name == name.name) {
      parents.push_back(pending_);
      continue;
    }
    for (const Schema* schema : schemas) {
      const auto parent = std::ranges::find(schema->profiles, name.name, &RankProfile::name);
      if (parent == schema->profiles.end() || &*parent == &profile) continue;
      parents.push_back(&*parent);
      break;
    }
  }
  return parents;
}

bool ProfileScope::Inherits(std::string_view name) const {
  return std::ranges::any_of(lineage_, [&](const RankProfile* profile) {
    return std::ranges::contains(profile->parents, name, &ParentName::name);
  });
}

const Expression* ProfileScope::FindPhaseExpression(Phase::Kind kind) const {
  for (const RankProfile* profile : lineage_) {
    for (const Phase& phase : profile->phases | std::views::reverse) {
      if (phase.kind == kind && phase.expression) return &*phase.expression;
    }
  }
  return nullptr;
}

const Property* ProfileScope::FindPhaseSetting(Phase::Kind kind, std::string_view name) const {
  for (const RankProfile* profile : lineage_) {
    for (const Phase& phase : profile->phases | std::views::reverse) {
      const auto setting = std::ranges::find(phase.settings, name, &Property::name);
      if (phase.kind == kind && setting != phase.settings.end()) return &*setting;
    }
  }
  return nullptr;
}

std::vector<Reference> ProfileScope::GetListedFeatures(FeatureList::Kind kind) const {
  std::vector<Reference> features;
  if (lineage_.empty()) return features;
  std::set<const RankProfile*> contributors = {lineage_[0]};
  for (const RankProfile* profile : lineage_) {
    if (!contributors.contains(profile)) continue;
    // A list replaces those of the parents, except for the parents that it names.
    bool has_list = false;
    for (const FeatureList& list : profile->feature_lists) {
      if (list.kind != kind) continue;
      has_list = true;
      for (const RankProfile* parent : FindParents(*profile, list.parents))
        contributors.insert(parent);
      for (Reference& feature : FindReferences(list.features)) {
        if (feature.depth == 0) features.push_back(std::move(feature));
      }
    }
    if (has_list) continue;
    for (const RankProfile* parent : FindParents(*profile, profile->parents))
      contributors.insert(parent);
  }
  return features;
}

std::vector<Reference> ProfileScope::FindPhaseReferences(Phase::Kind kind) const {
  std::set<std::string, std::less<>> precomputed;
  if (kind == Phase::Kind::kGlobal) {
    for (const Reference& feature : GetListedFeatures(FeatureList::Kind::kMatch)) {
      const bool is_function = feature.arguments.empty() || feature.name == "rankingExpression";
      precomputed.emplace(is_function ? GetCalleeName(feature) : feature.range.text());
    }
  }
  std::vector<Reference> references;
  std::set<const Function*> visited;
  std::set<const OnnxModel*> visited_models;
  std::vector<const SourceRange*> worklist;
  if (const Expression* root = FindPhaseExpression(kind)) worklist.push_back(&root->text);
  while (!worklist.empty()) {
    const SourceRange* text = worklist.back();
    worklist.pop_back();
    for (Reference& reference : FindReferences(*text)) {
      const std::string_view callee = GetCalleeName(reference);
      if (precomputed.contains(callee) || precomputed.contains(reference.range.text())) continue;
      const auto function = functions_.find(callee);
      if (function != functions_.end() && visited.insert(function->second).second) {
        worklist.push_back(&function->second->expression.text);
      }
      const auto model = IsModelReference(reference)
                             ? onnx_models_.find(reference.arguments[0].text())
                             : onnx_models_.end();
      if (model != onnx_models_.end() && visited_models.insert(model->second).second) {
        for (const Property& input : model->second->inputs) worklist.push_back(&input.value_range);
      }
      references.push_back(std::move(reference));
    }
  }
  return references;
}

std::vector<ProfileScope> GetProfileScopes(const ApplicationPackage& package, const Schema& schema,
                                           const RankProfile* pending) {
  std::vector<ProfileScope> scopes;
  std::set<std::string_view> names;
  for (const Schema* owner : package.GetLineage(schema, /*follows_documents=*/true)) {
    for (const RankProfile& profile : owner->profiles) {
      if (names.insert(profile.name).second)
        scopes.emplace_back(package, schema, &profile, pending);
    }
  }
  return scopes;
}

}  // namespace oi::schema
