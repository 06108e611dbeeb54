// The edits that connect the user's rank profiles to generated ones. A generated profile is
// inserted between a profile and its parent, since Vespa rejects most multiple inheritance in a
// schema that has an onnx-model.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/migration/model_uses.h"
#include "config/migration/text_edit.h"

namespace oi::migration {

// Refers to `package`, which must outlive it. Copy it to try out edits.
class SchemaEditor {
 public:
  explicit SchemaEditor(const schema::ApplicationPackage& package) : package_(&package) {}

  // The profile that a generated profile for `use` must inherit, or "" for none. Throws if there
  // cannot be such a profile.
  std::string GetParent(const ModelUse& use) const;

  // Makes the profile of `use` inherit `generated` instead of GetParent(use).
  void InsertParent(const ModelUse& use, const std::string& generated);

  // Adds a function to the profile of `use`.
  void AddFunction(const ModelUse& use, const std::string& name, const std::string& expression);

  void ReplaceReference(const ModelUse& use, const std::string& function);

  // Returns the new contents of each edited file, keyed by path.
  std::map<std::string, std::string> FormatFiles() const;

 private:
  struct ParentEdge {
    const schema::ParentName* original = nullptr;  // Null if the profile inherits nothing.
    std::string current;
  };

  ParentEdge FindEdge(const ModelUse& use) const;

  const schema::ApplicationPackage* package_;
  std::map<const schema::RankProfile*, ParentEdge> edges_;  // Those that have been redirected.
  std::vector<TextEdit> edits_;
};

}  // namespace oi::migration
