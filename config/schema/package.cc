#include "config/schema/package.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include <utility>

#include "absl/strings/str_split.h"
#include "base/error.h"
#include "config/schema/parser.h"
#include "config/schema/xml.h"

namespace oi::schema {
namespace {

namespace fs = std::filesystem;

constexpr std::array kSchemaDirectories = {"schemas", "searchdefinitions"};

// Returns sorted paths, relative to `root`. Skips hidden files, such as the `._doc.sd` of macOS.
std::vector<std::string> ListPackageFiles(const Path& root, const Path& directory,
                                          std::string_view extension, bool is_recursive) {
  std::vector<std::string> paths;
  std::error_code ignored_error;
  for (fs::recursive_directory_iterator entry(root / directory, ignored_error), end; entry != end;
       ++entry) {
    if (!is_recursive) entry.disable_recursion_pending();
    const Path& path = entry->path();
    if (path.extension() == extension && !path.filename().string().starts_with('.') &&
        entry->is_regular_file()) {
      paths.push_back(directory / path.lexically_relative(root / directory));
    }
  }
  std::ranges::sort(paths);
  return paths;
}

SourceRange ReadSource(const Path& root, const std::string& path) {
  return SourceRange::FromFile(path, ReadFile(root / path));
}

class PackageReader {
 public:
  PackageReader(const Path& root, const std::vector<std::string>& ignored_paths)
      : root_(root), ignored_paths_(ignored_paths) {}

  std::vector<Schema> ReadSchemas() && {
    std::vector<Schema> schemas;
    for (const char* directory : kSchemaDirectories) {
      for (const std::string& path : ListPackageFiles(root_, directory, ".sd", false)) {
        CollectErrors([&] { schemas.push_back(ReadSchema(path)); });
      }
    }
    if (!diagnostics_.empty()) throw Error(std::move(diagnostics_));
    std::ranges::stable_sort(schemas, {}, &Schema::name);
    return schemas;
  }

 private:
  template <typename Action>
  void CollectErrors(Action action) {
    try {
      action();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInvalidInput) throw;
      std::ranges::copy(error.details(), std::back_inserter(diagnostics_));
    }
  }

  Schema ReadSchema(const std::string& path) {
    Schema schema = ParseSchema(ReadSource(root_, path));
    if (schema.name.empty()) schema.name = Path(path).stem();
    for (const char* directory : kSchemaDirectories) {
      if (!IsSafeRelativePath(schema.name)) break;
      for (const std::string& profile_path :
           ListPackageFiles(root_, Path(directory) / schema.name, ".profile", true)) {
        if (std::ranges::contains(ignored_paths_, profile_path)) continue;
        CollectErrors([&] {
          std::ranges::move(ParseProfileFile(ReadSource(root_, profile_path)),
                            std::back_inserter(schema.profiles));
        });
      }
    }
    for (RankProfile& profile : schema.profiles) {
      for (Function& function : profile.functions) ReadExpressionFile(function.expression);
      for (Phase& phase : profile.phases) {
        if (phase.expression) ReadExpressionFile(*phase.expression);
      }
    }
    return schema;
  }

  void ReadExpressionFile(Expression& expression) {
    if (!IsSafeRelativePath(expression.file_name)) return;
    const auto [entry, is_new] = expression_files_.try_emplace(expression.file_name);
    for (const char* directory : kSchemaDirectories) {
      const std::string path = Path(directory) / expression.file_name;
      std::error_code ignored_error;
      if (is_new && !entry->second.file && fs::is_regular_file(root_ / path, ignored_error)) {
        entry->second = ReadSource(root_, path).TrimWhitespace();
      }
    }
    expression.text = entry->second;
  }

  const Path& root_;
  const std::vector<std::string>& ignored_paths_;
  std::map<std::string, SourceRange> expression_files_;  // Keyed by file name.
  std::vector<Diagnostic> diagnostics_;
};

// Reads each `<field name="ranking.features.query(NAME)" type="TYPE"/>`.
void ReadQueryProfileInputs(const SourceRange& source, std::map<std::string, Input>& inputs) {
  static const RE2 kName(R"(ranking\.features\.query\(([\w.]+)\))");
  const pugi::xml_document document = ParseXml(source);
  for (const pugi::xpath_node& match : document.select_nodes("//field[@type]")) {
    const pugi::xml_node field = match.node();
    const std::string_view type = field.attribute("type").value();
    if (std::string name; RE2::FullMatch(field.attribute("name").value(), kName, &name)) {
      inputs[name] = {.name = name,
                      .type = FeatureType::Parse(type).value_or(FeatureType()),
                      .is_string = type == "string",
                      .range = GetNodeStart(source, field)};
    }
  }
}

template <typename Item>
const Item* FindByName(const std::vector<Item>& items, std::string_view name) {
  const auto found = std::ranges::find(items, name, &Item::name);
  return found == items.end() ? nullptr : &*found;
}

bool IsCollectionType(const std::string& type) {
  static const RE2 kCollection(R"((?:array|weightedset|map)<.*|.*\[\])");
  return RE2::FullMatch(type, kCollection);
}

// Whether a `struct-field` of `field` makes the member `path` an attribute. One declaration may
// name several components, as in `struct-field value.price`.
bool IsStructAttribute(const Field& field, std::string_view path) {
  return std::ranges::any_of(field.struct_fields, [&](const Field& member) {
    if (member.name == path) return !member.attribute_names.empty();
    return path.starts_with(member.name + ".") &&
           IsStructAttribute(member, path.substr(member.name.size() + 1));
  });
}

}  // namespace

ApplicationPackage ApplicationPackage::Read(const Path& root,
                                            const std::vector<std::string>& ignored_paths) {
  ApplicationPackage package;
  package.schemas_ = PackageReader(root, ignored_paths).ReadSchemas();
  for (const std::string& path :
       ListPackageFiles(root, "search/query-profiles/types", ".xml", true)) {
    ReadQueryProfileInputs(ReadSource(root, path), package.query_profile_inputs_);
  }
  return package;
}

std::vector<std::string> ApplicationPackage::ListSchemaNames(const Path& root) {
  std::set<std::string> names;
  for (const char* directory : kSchemaDirectories) {
    for (const std::string& path : ListPackageFiles(root, directory, ".sd", false)) {
      names.insert(Path(path).stem());
    }
  }
  return {names.begin(), names.end()};
}

const Schema* ApplicationPackage::FindSchema(std::string_view name) const {
  return FindByName(schemas_, name);
}

std::vector<const Schema*> ApplicationPackage::GetLineage(const Schema& schema,
                                                          bool follows_documents) const {
  std::vector<const Schema*> lineage = {&schema};
  const auto add = [&](const Schema* parent) {
    if (parent != nullptr && !std::ranges::contains(lineage, parent)) lineage.push_back(parent);
  };
  for (size_t next = 0; next < lineage.size();) {
    const Schema& current = *lineage[next++];
    for (const ParentName& parent : current.parents) add(FindSchema(parent.name));
    if (!follows_documents) continue;
    for (const ParentName& parent : current.document.parents) {
      for (const Schema& other : schemas_) {
        if (other.document.name == parent.name) add(&other);
      }
    }
  }
  return lineage;
}

const Field* ApplicationPackage::FindStructMember(const Schema& schema,
                                                  const std::string& struct_name,
                                                  std::string_view member) const {
  const std::vector<const Schema*> lineage = GetLineage(schema, /*follows_documents=*/true);
  std::vector<std::string> names = {struct_name};
  for (size_t next = 0; next < names.size(); ++next) {
    for (const Schema* owner : lineage) {
      const Record* record = FindByName(owner->structs, names[next]);
      if (record == nullptr) continue;
      if (const Field* field = FindByName(record->fields, member)) return field;
      for (const ParentName& parent : record->parents) {
        if (!std::ranges::contains(names, parent.name)) names.push_back(parent.name);
      }
    }
  }
  return nullptr;
}

std::optional<FieldInfo> ApplicationPackage::FindDeclaredField(const Schema& schema,
                                                               std::string_view name) const {
  const std::vector<std::string> path = absl::StrSplit(std::string(name), '.');
  // A document inherits only the fields inside its parent documents.
  std::vector<const std::vector<Field>*> field_lists;
  for (const Schema* owner : GetLineage(schema, false)) field_lists.push_back(&owner->fields);
  for (const Schema* owner : GetLineage(schema, true))
    field_lists.push_back(&owner->document.fields);

  const Field* root = nullptr;
  for (const std::vector<Field>* fields : field_lists) {
    for (const Field& field : *fields) {
      if (std::ranges::contains(field.attribute_names, name)) {
        return FieldInfo{field.type, true, IsCollectionType(field.type), field.range};
      }
      if (root == nullptr && field.name == path[0]) root = &field;
    }
  }
  if (root == nullptr) return std::nullopt;

  static const RE2 kArray(R"(array<(.*)>|(.*)\[\])");
  static const RE2 kMap(R"(map<(\w+),(.*)>)");
  FieldInfo info{root->type, false, IsCollectionType(root->type), root->range};
  for (size_t i = 1; i < path.size(); ++i) {
    std::string first;
    std::string second;
    if (RE2::FullMatch(info.type, kArray, &first, &second)) info.type = first + second;
    if (RE2::FullMatch(info.type, kMap, &first, &second)) {
      if (path[i] != "key" && path[i] != "value") return std::nullopt;
      info.type = path[i] == "key" ? first : second;
    } else if (const Field* member = FindStructMember(schema, info.type, path[i])) {
      info.type = member->type;
    } else {
      return std::nullopt;
    }
    info.is_multi_value |= IsCollectionType(info.type);
  }
  info.is_attribute = path.size() > 1 && IsStructAttribute(*root, name.substr(path[0].size() + 1));
  return info;
}

std::optional<FieldInfo> ApplicationPackage::FindField(const Schema& schema,
                                                       std::string_view name) const {
  static const RE2 kReference(R"(reference<(\w+)>)");
  const Schema* owner = &schema;
  std::string path(name);
  // An imported field may refer to another imported field. A valid chain has no repeated schema.
  for (size_t hop = 0; owner != nullptr && hop <= schemas_.size(); ++hop) {
    if (std::optional<FieldInfo> field = FindDeclaredField(*owner, path)) return field;
    const size_t dot = std::min(path.find('.'), path.size());
    const ImportedField* imported = nullptr;
    for (const Schema* ancestor : GetLineage(*owner, /*follows_documents=*/true)) {
      if (imported == nullptr)
        imported = FindByName(ancestor->imported_fields, path.substr(0, dot));
    }
    if (imported == nullptr) break;
    const std::optional<FieldInfo> reference = FindDeclaredField(*owner, imported->reference_field);
    std::string target;
    if (!reference || !RE2::FullMatch(reference->type, kReference, &target)) break;
    owner = FindSchema(target);
    path.replace(0, dot, imported->target_field);
  }
  return std::nullopt;
}

const RankProfile* ApplicationPackage::FindProfile(const Schema& schema,
                                                   std::string_view name) const {
  for (const Schema* owner : GetLineage(schema, /*follows_documents=*/true)) {
    if (const RankProfile* profile = FindByName(owner->profiles, name)) return profile;
  }
  return nullptr;
}

}  // namespace oi::schema
