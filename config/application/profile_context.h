// The surroundings of a generated rank profile: its schema, its parent, and the profiles with which
// it is or may be combined.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/schema/profile_scope.h"

namespace oi {

// What an application package declares about a rank feature.
struct FeatureDeclaration {
  enum class Scope : uint8_t {
    kNone,        // The package does not declare it.
    kVisible,     // The schema or the parent declares it, or it is built in.
    kDescendant,  // A profile that inherits the generated one sees it.
    kUnrelated,   // Only other profiles see it, so the generated profile may differ.
  };

  Scope scope = Scope::kNone;
  std::optional<schema::FeatureType> type;  // Empty if it is unknown, or differs between profiles.
  bool is_per_query = false;
  schema::SourceRange range;  // Has no file for a built-in feature.

  std::optional<schema::FieldInfo> field;  // For an attribute.
  const schema::Input* input = nullptr;    // For a query input.
  // For a function: whether a definition in the generated profile could conflict with one that is
  // inherited beside it, or hide one.
  bool forbids_placeholder = false;

  // Whether `type` is the only one that the generated profile can use.
  bool HasRequiredType() const { return type && scope != Scope::kUnrelated; }
};

struct ProfileTarget {
  std::string schema;  // If empty, the package's only schema.
  std::string name;
  std::string parent;  // Empty if the profile inherits nothing.
};

class ProfileContext {
 public:
  // Reads the package, except for the generated profile itself. The schema need not exist yet.
  // Throws if a file is invalid, or the parent does not exist or inherits the generated profile.
  static ProfileContext Read(const Path& application, ProfileTarget target);

  // `package` must not contain the generated profile, and `target.schema` must not be empty.
  ProfileContext(std::shared_ptr<const schema::ApplicationPackage> package, ProfileTarget target);

  const schema::ApplicationPackage& package() const { return *package_; }
  const ProfileTarget& target() const { return target_; }
  const schema::Schema* schema() const { return schema_; }  // Null if it does not exist.

  // The path of the generated profile, relative to the package.
  std::string GetPath() const;

  // What the generated profile inherits. Null if the schema does not exist.
  const schema::ProfileScope* inherited() const { return inherited_ ? &*inherited_ : nullptr; }
  // The profiles that inherit the generated one.
  const std::vector<schema::ProfileScope>& descendants() const { return descendants_; }
  // The profiles that neither inherit it, nor are inherited by it.
  const std::vector<schema::ProfileScope>& unrelated() const { return unrelated_; }

  // `feature` must be normalized.
  FeatureDeclaration FindFeature(const std::string& feature) const;

 private:
  void CheckParent() const;
  FeatureDeclaration FindInProfiles(const std::string& feature, const std::string& name,
                                    bool is_function) const;

  std::shared_ptr<const schema::ApplicationPackage> package_;
  ProfileTarget target_;
  const schema::Schema* schema_;
  std::shared_ptr<const schema::RankProfile> pending_;  // The generated profile, without items.
  std::optional<schema::ProfileScope> inherited_;
  std::vector<schema::ProfileScope> descendants_;
  std::vector<schema::ProfileScope> unrelated_;
};

// The suffix of the undefined feature that a placeholder function reads.
inline constexpr const char* kPlaceholderSuffix = "_is_not_overridden";

}  // namespace oi
