// The declarations of a schema that affect ranking, as written: inheritance is not resolved. The
// `range` of an item extends from its keyword to its last character, so that it can be edited in
// place.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/schema/feature_type.h"
#include "config/schema/source.h"

namespace oi::schema {

// A name in an `inherits` list.
struct ParentName {
  std::string name;
  SourceRange range;
};

// `name: value`: a rank property, a setting of a phase or a model, or an input or output of a
// model. Quotes around the name or the value are removed.
struct Property {
  std::string name;
  std::string value;
  SourceRange value_range;
  SourceRange range;
};

// A `field`, or a `struct-field`, which has no type.
struct Field {
  std::string name;
  std::string type;  // Without whitespace: `array<string>`, `tensor<float>(x[4])`.
  // The attributes that the field fills. Normally empty, or only the field's name.
  std::vector<std::string> attribute_names;
  SourceRange indexing;  // The indexing script, without `indexing:` or the braces.
  std::vector<Field> struct_fields;
  SourceRange range;
};

// A `document` or a `struct`.
struct Record {
  std::string name;
  std::vector<ParentName> parents;
  std::vector<Field> fields;
  SourceRange range;
};

// `import field reference_field.target_field as name {}`
struct ImportedField {
  std::string name;
  std::string reference_field;
  std::string target_field;
  SourceRange range;
};

struct Expression {
  // The trimmed expression, which may contain comments. For `file:NAME`, the parser leaves it
  // without a file, and ApplicationPackage sets it to the contents of `file_name`, if that exists.
  SourceRange text;
  std::string file_name;  // With the extension `.expression`. Empty for an inline expression.
  SourceRange range;
};

// A `function` or a `macro`.
struct Function {
  std::string name;
  std::vector<std::string> parameters;
  bool is_inline = false;
  Expression expression;
  SourceRange range;
};

struct Phase {
  enum class Kind : uint8_t { kFirst, kSecond, kGlobal };

  Kind kind = Kind::kFirst;
  std::optional<Expression> expression;
  std::vector<Property> settings;  // Such as `rerank-count`.
  SourceRange range;
};

// An entry of `inputs`.
struct Input {
  std::string name;  // Without `query(...)`.
  FeatureType type;
  bool is_string = false;
  SourceRange default_value;
  SourceRange range;
};

// A schema's `constant`, or an entry of a profile's `constants`.
struct Constant {
  std::string name;  // Without `constant(...)`.
  FeatureType type;
  std::string file;  // Relative to the package. Empty for an inline value or a URI.
  SourceRange value;
  SourceRange range;
};

struct FeatureList {
  enum class Kind : uint8_t { kMatch, kSummary, kRank };

  Kind kind = Kind::kMatch;
  std::vector<ParentName> parents;  // `match-features inherits base { ... }`
  SourceRange features;             // FindReferences lists them.
  SourceRange range;
};

struct OnnxModel {
  std::string name;
  std::string file;                // Relative to the package. Empty if `settings` has a `uri`.
  std::vector<Property> inputs;    // From the ONNX name to its source.
  std::vector<Property> outputs;   // From the ONNX name to its alias.
  std::vector<Property> settings;  // All other entries, including `file`.
  SourceRange range;
};

struct RankProfile {
  std::string name;  // `outer.inner` for a nested profile. The names of its parents are qualified.
  std::vector<ParentName> parents;
  std::vector<Input> inputs;
  std::vector<Constant> constants;
  std::vector<Function> functions;
  std::vector<Phase> phases;
  std::vector<Property> rank_properties;
  std::vector<FeatureList> feature_lists;
  std::vector<OnnxModel> onnx_models;
  SourceRange name_range;
  SourceRange body;  // Between the braces.
  SourceRange range;
};

struct Schema {
  std::string name;
  std::vector<ParentName> parents;
  Record document;  // Its name is empty if the schema has no document.
  std::vector<Record> structs;
  std::vector<Field> fields;  // Those outside the document.
  std::vector<ImportedField> imported_fields;
  std::vector<Constant> constants;
  std::vector<OnnxModel> onnx_models;
  std::vector<RankProfile> profiles;  // In a package, includes those of `.profile` files.
  SourceRange body;                   // Between the braces. Empty for a bare `document`.
  SourceRange range;
};

}  // namespace oi::schema
