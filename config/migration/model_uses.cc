#include "config/migration/model_uses.h"

#include <re2/re2.h>

#include <algorithm>
#include <format>
#include <map>
#include <utility>

#include "base/strings.h"

namespace oi::migration {
namespace {

using schema::ProfileScope;
using schema::Reference;
using schema::SourceRange;

std::string ToVespaIdentifier(std::string name) {
  static const RE2 kInvalid(R"([^\w$@])");
  RE2::GlobalReplace(&name, kInvalid, "_");
  return name;
}

bool IsQuoted(std::string_view text) {
  return text.size() >= 2 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0];
}

std::string RemoveQuotes(std::string_view text) {
  return std::string(IsQuoted(text) ? text.substr(1, text.size() - 2) : text);
}

std::vector<const schema::Expression*> ListExpressions(const schema::RankProfile& profile) {
  std::vector<const schema::Expression*> expressions;
  for (const schema::Function& function : profile.functions)
    expressions.push_back(&function.expression);
  for (const schema::Phase& phase : profile.phases) {
    if (phase.expression) expressions.push_back(&*phase.expression);
  }
  return expressions;
}

// Resolves the references of one profile.
class UseResolver {
 public:
  UseResolver(const schema::ApplicationPackage& package, const Path& root,
              const schema::Schema& schema, const schema::RankProfile& profile)
      : package_(package), root_(root), schema_(schema), profile_(profile) {}

  // `blocker` is a cause that the caller has found, or empty.
  ModelUse Resolve(const Reference& reference, std::string blocker) {
    if (scopes_.empty()) AnalyzeScopes();
    ModelUse use{&schema_, &profile_, reference.range, {}, reference.output, std::move(blocker)};
    if (use.output.empty() && reference.arguments.size() > 1)
      use.output = ToVespaIdentifier(RemoveQuotes(reference.arguments.back().text()));
    ResolveModel(reference.arguments[0].text(), use);
    const auto global = global_phases_.find({use.range.file.get(), use.range.begin});
    if (global != global_phases_.end()) {
      use.blocker = std::format(
          "the global phase of {} reads it, and expressions are slow there; see the reranker in "
          "docs/vespa-serving.md",
          Printable(global->second));
    }
    if (reference.name == "onnx_vespa") use.blocker = "Vespa converts it to expressions itself";
    return use;
  }

 private:
  void AnalyzeScopes() {
    scopes_ = FindInheritingScopes(package_, schema_.name, profile_.name);
    for (const ProfileScope& scope : scopes_) {
      for (const Reference& reference : scope.FindPhaseReferences(schema::Phase::Kind::kGlobal)) {
        if (!IsModelReference(reference)) continue;
        global_phases_.try_emplace({reference.range.file.get(), reference.range.begin},
                                   scope.lineage()[0]->name);
      }
    }
  }

  void ResolveModel(std::string_view argument, ModelUse& use) const {
    const std::string name = RemoveQuotes(argument);
    use.model.name = ToVespaIdentifier(name);
    std::set<const schema::OnnxModel*> declarations;
    for (const ProfileScope& scope : scopes_) {
      const auto found = scope.onnx_models().find(use.model.name);
      if (found != scope.onnx_models().end() && declarations.insert(found->second).second)
        use.model = *found->second;
    }
    if (declarations.size() > 1) {
      use.blocker = "the profiles that inherit it declare different models of this name";
    } else if (declarations.empty() && IsQuoted(argument)) {
      std::error_code ignored_error;
      use.model.file = exists(root_ / name, ignored_error) ? name : "models/" + name;
    } else if (declarations.empty()) {
      use.blocker = "no onnx-model has this name";
    }
  }

  const schema::ApplicationPackage& package_;
  const Path& root_;
  const schema::Schema& schema_;
  const schema::RankProfile& profile_;
  std::vector<ProfileScope> scopes_;
  // For the position of a reference, a profile whose global phase evaluates it.
  std::map<std::pair<const schema::SourceFile*, size_t>, std::string> global_phases_;
};

// Counts the expressions that each `.expression` file provides.
std::map<std::string, int> CountExpressionFileUses(const schema::ApplicationPackage& package) {
  std::map<std::string, int> counts;
  for (const schema::Schema& schema : package.schemas()) {
    for (const schema::RankProfile& profile : schema.profiles) {
      for (const schema::Expression* expression : ListExpressions(profile)) {
        if (!expression->file_name.empty()) ++counts[expression->file_name];
      }
    }
  }
  return counts;
}

}  // namespace

std::vector<ModelUse> FindModelUses(const schema::ApplicationPackage& package, const Path& root) {
  std::map<std::string, int> file_use_counts = CountExpressionFileUses(package);
  std::vector<ModelUse> uses;
  for (const schema::Schema& schema : package.schemas()) {
    for (const schema::RankProfile& profile : schema.profiles) {
      UseResolver resolver(package, root, schema, profile);
      const auto add_uses = [&](const SourceRange& text, const char* blocker) {
        for (const Reference& reference : FindReferences(text)) {
          if (IsModelReference(reference)) uses.push_back(resolver.Resolve(reference, blocker));
        }
      };
      for (const schema::Expression* expression : ListExpressions(profile)) {
        add_uses(expression->text, file_use_counts[expression->file_name] > 1
                                       ? "several expressions share its file; call one function"
                                       : "");
      }
      for (const schema::FeatureList& list : profile.feature_lists) {
        add_uses(list.features, "clients read the feature by this name; list a function instead");
      }
    }
  }
  return uses;
}

std::vector<ProfileScope> FindInheritingScopes(const schema::ApplicationPackage& package,
                                               std::string_view schema_name,
                                               std::string_view profile_name) {
  const schema::RankProfile* profile =
      package.FindProfile(*package.FindSchema(schema_name), profile_name);
  std::vector<ProfileScope> scopes;
  for (const schema::Schema& schema : package.schemas()) {
    for (ProfileScope& scope : GetProfileScopes(package, schema)) {
      if (std::ranges::contains(scope.lineage(), profile)) scopes.push_back(std::move(scope));
    }
  }
  return scopes;
}

std::string FindVespaName(const std::vector<schema::Property>& entries,
                          const std::string& onnx_name) {
  const auto found = std::ranges::find_last(entries, onnx_name, &schema::Property::name);
  return found.empty() ? ToVespaIdentifier(onnx_name) : found.front().value;
}

}  // namespace oi::migration
