// The declarations that are visible in a rank profile, with inheritance resolved.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "config/schema/package.h"
#include "config/schema/references.h"

namespace oi::schema {

// Refers to `package`, which must outlive it. Accepts what Vespa rejects, such as an undefined
// parent or a function that two parents define: the first parent then takes precedence.
class ProfileScope {
 public:
  template <typename Item>
  using ItemMap = std::map<std::string, const Item*, std::less<>>;

  // `profile` belongs to `schema` or to a schema that it inherits. If it is null, only the schema's
  // declarations are visible. `pending` is a profile that is not yet in the package, and that
  // others may already inherit.
  ProfileScope(const ApplicationPackage& package, const Schema& schema, const RankProfile* profile,
               const RankProfile* pending = nullptr);

  const ApplicationPackage& package() const { return *package_; }
  const Schema& schema() const { return *schema_; }

  // The profile, followed by its ancestors in order of precedence.
  const std::vector<const RankProfile*>& lineage() const { return lineage_; }

  // Whether the profile or an ancestor lists `name` as a parent, which need not exist.
  bool Inherits(std::string_view name) const;

  const ItemMap<Function>& functions() const { return functions_; }
  const ItemMap<Input>& inputs() const { return inputs_; }  // Includes query profile types.
  const ItemMap<Constant>& constants() const { return constants_; }
  const ItemMap<OnnxModel>& onnx_models() const { return onnx_models_; }
  const ItemMap<Property>& rank_properties() const { return rank_properties_; }

  // Return null if neither the profile nor an ancestor declares it.
  const Expression* FindPhaseExpression(Phase::Kind kind) const;
  const Property* FindPhaseSetting(Phase::Kind kind, std::string_view name) const;

  // The entries of the lists of `kind`, including inherited ones.
  std::vector<Reference> GetListedFeatures(FeatureList::Kind kind) const;

  // Returns the references in the expression of a phase, and in the functions and the declared
  // model inputs that it reads. For a global phase, excludes the match features and what only they
  // read, since content nodes compute them.
  std::vector<Reference> FindPhaseReferences(Phase::Kind kind) const;

 private:
  std::vector<const RankProfile*> FindParents(const RankProfile& profile,
                                              const std::vector<ParentName>& names) const;

  const ApplicationPackage* package_;
  const Schema* schema_;
  const RankProfile* pending_;
  std::vector<const RankProfile*> lineage_;
  ItemMap<Function> functions_;
  ItemMap<Input> inputs_;
  ItemMap<Constant> constants_;
  ItemMap<OnnxModel> onnx_models_;
  ItemMap<Property> rank_properties_;
};

// Returns the scope of each profile that `schema` declares or inherits.
std::vector<ProfileScope> GetProfileScopes(const ApplicationPackage& package, const Schema& schema,
                                           const RankProfile* pending = nullptr);

}  // namespace oi::schema
