#include "config/migration/schema_editor.h"

#include <algorithm>

#include "base/error.h"

namespace oi::migration {
namespace {

// A nested profile must inherit the enclosing one, so only the outermost can get another parent.
const schema::RankProfile& GetOutermostProfile(const ModelUse& use) {
  const std::string name = use.profile->name.substr(0, use.profile->name.find('.'));
  return *std::ranges::find(use.schema->profiles, name, &schema::RankProfile::name);
}

}  // namespace

SchemaEditor::ParentEdge SchemaEditor::FindEdge(const ModelUse& use) const {
  const schema::RankProfile& profile = GetOutermostProfile(use);
  if (const auto found = edges_.find(&profile); found != edges_.end()) return found->second;
  if (profile.parents.empty()) return {};

  // The parent that provides the model is the most likely one to provide its inputs.
  const auto provides_model = [&](const schema::ParentName& name) {
    const schema::RankProfile* parent = package_->FindProfile(*use.schema, name.name);
    return schema::ProfileScope(*package_, *use.schema, parent)
        .onnx_models()
        .contains(use.model.name);
  };
  const auto provider = std::ranges::find_if(profile.parents, provides_model);
  const schema::ParentName& parent =
      provider == profile.parents.end() ? profile.parents[0] : *provider;
  if (parent.name != profile.name) return {&parent, parent.name};
  // `default inherits default` inherits nothing, unless a parent schema has such a profile.
  for (const schema::Schema* owner : package_->GetLineage(*use.schema, true)) {
    if (owner != use.schema && package_->FindProfile(*owner, profile.name) != nullptr) {
      ThrowUnsupported("the profile inherits one of its own name, so none can be inserted between");
    }
  }
  return {&parent, ""};
}

std::string SchemaEditor::GetParent(const ModelUse& use) const { return FindEdge(use).current; }

void SchemaEditor::InsertParent(const ModelUse& use, const std::string& generated) {
  const schema::ParentName* original = FindEdge(use).original;
  edges_[&GetOutermostProfile(use)] = {original, generated};
}

void SchemaEditor::AddFunction(const ModelUse& use, const std::string& name,
                               const std::string& expression) {
  edits_.push_back(
      InsertLinesBefore(use.profile->body.TrimWhitespace(),
                        {"function " + name + "() {", "\texpression: " + expression, "}"}));
}

void SchemaEditor::ReplaceReference(const ModelUse& use, const std::string& function) {
  edits_.push_back({use.range, function});
}

std::map<std::string, std::string> SchemaEditor::FormatFiles() const {
  std::vector<TextEdit> edits = edits_;
  for (const auto& [profile, edge] : edges_) {
    if (edge.original == nullptr) {
      const schema::SourceRange& name = profile->name_range;
      edits.push_back({{name.file, name.end, name.end}, " inherits " + edge.current});
      continue;
    }
    edits.push_back({edge.original->range, edge.current});
    // `match-features inherits P` must name a direct parent.
    for (const schema::FeatureList& list : profile->feature_lists) {
      for (const schema::ParentName& parent : list.parents) {
        if (parent.name == edge.original->name) edits.push_back({parent.range, edge.current});
      }
    }
  }
  return ApplyEdits(std::move(edits));
}

}  // namespace oi::migration
