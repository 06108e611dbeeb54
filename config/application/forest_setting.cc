#include "config/application/forest_setting.h"

#include <algorithm>
#include <format>
#include <set>

#include "base/error.h"
#include "base/settings.h"
#include "base/strings.h"
#include "config/application/definition.h"

namespace oi {
namespace {

constexpr const char* kFastForestProperty = "vespa.eval.use_fast_forest";

bool IsGeneratedProfile(const schema::RankProfile& profile) {
  return profile.body.TrimWhitespace().text().starts_with("# Written by onnx-import");
}

// Vespa evaluates any sum of two or more `if`s that compare features with numbers as a forest.
bool MayContainForest(const schema::Expression& expression) {
  int top_level_if_count = 0;
  for (const schema::Reference& reference : FindReferences(expression.text)) {
    if (reference.arguments.empty()) continue;
    if (reference.name == "xgboost" || reference.name == "lightgbm") return true;
    if (reference.name == "if" && reference.depth == 0) ++top_level_if_count;
  }
  return top_level_if_count >= 2;
}

bool HasOwnForest(const schema::RankProfile& profile) {
  return !IsGeneratedProfile(profile) &&
         (std::ranges::any_of(profile.functions, MayContainForest, &schema::Function::expression) ||
          std::ranges::any_of(profile.phases, [](const schema::Phase& phase) {
            return phase.expression && MayContainForest(*phase.expression);
          }));
}

// Vespa requires equal rank properties in all parents that have any.
bool HasOtherProperties(const schema::RankProfile& profile) {
  return std::ranges::any_of(profile.rank_properties, [](const schema::Property& property) {
    return property.name != kFastForestProperty || property.value != "true";
  });
}

}  // namespace

ForestSetting SelectForestSetting(const ProfileContext& context) {
  const schema::ProfileScope* inherited = context.inherited();
  if (inherited != nullptr && inherited->rank_properties().contains(kFastForestProperty)) return {};

  // Without a parent, any other profile may be inherited beside the generated one.
  const bool has_parent = !context.target().parent.empty();
  std::vector<const schema::RankProfile*> siblings;
  std::vector<const schema::RankProfile*> affected;
  if (inherited != nullptr) affected = inherited->lineage();
  for (const schema::ProfileScope& scope : context.descendants()) {
    // A profile that sets the property itself is not affected.
    if (!scope.rank_properties().contains(kFastForestProperty))
      affected.insert(affected.end(), scope.lineage().begin(), scope.lineage().end());
  }
  for (const schema::ProfileScope& scope : context.unrelated()) {
    const schema::RankProfile* profile = scope.lineage()[0];
    const auto inherits_profile = [&](const schema::ProfileScope& descendant) {
      return std::ranges::contains(descendant.lineage(), profile);
    };
    if (!has_parent) affected.push_back(profile);
    if (!has_parent || std::ranges::any_of(context.descendants(), inherits_profile))
      siblings.push_back(profile);
  }

  const auto omit = [&](const schema::RankProfile* profile, const char* cause) {
    std::string note = std::format(
        "The profile does not set {}, which speeds up its forest, because {} in {} {}.",
        kFastForestProperty, Quoted(profile->name), profile->range.FormatLocation(), cause);
    if (!has_parent)
      note += " With " + FormatSetting({"inherits"}) + ", unrelated profiles do not count.";
    return ForestSetting{.note = std::move(note)};
  };
  std::set<const schema::RankProfile*> visited;
  for (const schema::RankProfile* profile : affected) {
    if (visited.insert(profile).second && HasOwnForest(*profile))
      return omit(profile, "has a forest that it would narrow to float");
  }
  for (const schema::RankProfile* profile : siblings) {
    if (HasOtherProperties(*profile))
      return omit(profile, "has rank properties that would conflict");
  }
  return {FormatBlock("rank-properties", {std::format("{}: true", kFastForestProperty)}),
          std::format("The profile sets {}, which narrows forests to float. If you add a forest of "
                      "your own to a profile that inherits it, import again.",
                      kFastForestProperty)};
}

}  // namespace oi
