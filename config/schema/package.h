// The parsed schemas of an application package, and Vespa's rules for looking up fields.
// profile_scope.h resolves the inheritance of rank profiles.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "config/schema/syntax.h"

namespace oi::schema {

// A field, struct field or imported field, as `attribute(name)` reads it.
struct FieldInfo {
  std::string type;  // As declared: `int`, `array<string>`, `tensor<float>(x[4])`.
  bool is_attribute = false;
  bool is_multi_value = false;  // Whether it is a collection, or a member of one.
  SourceRange range;            // The declaration.
};

// Immutable. Pointers to its declarations are valid until it is destroyed, even if it is moved.
class ApplicationPackage {
 public:
  // Reads `schemas/` and `searchdefinitions/`, with their `.profile` and `.expression` files, and
  // the query profile types. A missing directory is empty. The `.profile` files in `ignored_paths`,
  // which are relative to `root`, are not read. Throws one Error with a diagnostic for each invalid
  // file.
  static ApplicationPackage Read(const Path& root,
                                 const std::vector<std::string>& ignored_paths = {});

  // The names of the `.sd` files without the extension, sorted. Parses nothing.
  static std::vector<std::string> ListSchemaNames(const Path& root);

  const std::vector<Schema>& schemas() const { return schemas_; }  // Sorted by name.
  const Schema* FindSchema(std::string_view name) const;

  // Returns `schema`, followed by the schemas that it inherits, nearest first. With
  // `follows_documents`, includes the schemas of the documents that its document inherits.
  std::vector<const Schema*> GetLineage(const Schema& schema, bool follows_documents) const;

  // `name` may be a path such as `people.age` or `prices.value`.
  std::optional<FieldInfo> FindField(const Schema& schema, std::string_view name) const;

  // Finds a profile of `schema` or of a schema that it inherits. The built-in profiles `default`
  // and `unranked` are found only if they are declared.
  const RankProfile* FindProfile(const Schema& schema, std::string_view name) const;

  // The query inputs that search/query-profiles/types declares, keyed by name.
  const std::map<std::string, Input>& query_profile_inputs() const { return query_profile_inputs_; }

 private:
  std::optional<FieldInfo> FindDeclaredField(const Schema& schema, std::string_view name) const;
  const Field* FindStructMember(const Schema& schema, const std::string& struct_name,
                                std::string_view member) const;

  std::vector<Schema> schemas_;
  std::map<std::string, Input> query_profile_inputs_;
};

}  // namespace oi::schema
