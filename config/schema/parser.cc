#include "config/schema/parser.h"

#include <re2/re2.h>

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "config/schema/profile_parser.h"
#include "config/schema/scanner.h"

namespace oi::schema {
namespace {

void AddAttributeName(Field& field, const std::string& name) {
  const std::string& attribute = name.empty() ? field.name : name;
  if (!std::ranges::contains(field.attribute_names, attribute)) {
    field.attribute_names.push_back(attribute);
  }
}

// Records each `attribute [NAME]` of the field's indexing script.
void AddScriptAttributes(Field& field) {
  static const RE2 kToken(
      R"(#[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(attribute)\b[ \t]*([\w.]*)|[\w.]+)",
      RE2::Latin1);
  re2::StringPiece script(field.indexing.text().data(), field.indexing.text().size());
  for (std::string keyword, name; RE2::FindAndConsume(&script, kToken, &keyword, &name);) {
    if (!keyword.empty()) AddAttributeName(field, name);
  }
}

void ParseFieldBody(Scanner& scanner, size_t begin, Field& field) {
  scanner.ReadBlock([&](size_t item) {
    const std::string keyword = scanner.ReadName("a field setting");
    if (keyword == "indexing") {
      field.indexing = scanner.ReadEmbeddedText(/*is_script=*/true);
      AddScriptAttributes(field);
    } else if (keyword == "struct-field") {
      field.struct_fields.push_back({.name = scanner.ReadName("a struct field name")});
      ParseFieldBody(scanner, item, field.struct_fields.back());
    } else {
      if (keyword == "attribute") {
        const bool has_name = scanner.Peek() != ':' && scanner.Peek() != '{';
        AddAttributeName(field, has_name ? scanner.ReadName("an attribute name") : "");
      }
      scanner.SkipStatement();
    }
  });
  field.range = scanner.GetRangeFrom(begin);
}

Field ParseField(Scanner& scanner, size_t begin) {
  Field field{.name = scanner.ReadName("a field name")};
  scanner.ExpectWord("type");
  const size_t type_begin = scanner.FindNextToken();
  field.type = scanner.ReadTypeText();
  static const RE2 kTensorPrefix("^tensor[<(]");
  if (RE2::PartialMatch(field.type, kTensorPrefix) && !FeatureType::Parse(field.type)) {
    scanner.GetRangeFrom(type_begin).ThrowError("invalid tensor type " + Quoted(field.type));
  }
  ParseFieldBody(scanner, begin, field);
  return field;
}

// Skips an item of a schema or a document that does not affect ranking. Any `name: value` is
// accepted, but an unknown block is probably a misspelled declaration.
void SkipSchemaItem(Scanner& scanner, const SourceRange& keyword) {
  static const RE2 kSkippedItem(
      "annotation|body|compression|document-summary|fieldset|header|index|"
      "raw-as-base64-in-summary");
  if (scanner.Peek() != ':' && !RE2::FullMatch(std::string(keyword.text()), kSkippedItem)) {
    keyword.ThrowError("expected a declaration such as field or rank-profile, got " +
                       Quoted(keyword.text()));
  }
  scanner.SkipStatement();
}

// Parses a document or a struct. Nested structs are appended to `schema`.
Record ParseRecord(Scanner& scanner, size_t begin, Schema& schema) {
  Record record{.name = schema.name, .parents = scanner.ReadParents()};
  if (record.parents.empty() && scanner.Peek() != '{') {
    record.name = scanner.ReadName("a type name");
    record.parents = scanner.ReadParents();
  }
  scanner.ReadBlock([&](size_t item) {
    const SourceRange keyword = scanner.ReadWord("a field");
    if (keyword.text() == "field") {
      record.fields.push_back(ParseField(scanner, item));
    } else if (keyword.text() == "struct") {
      schema.structs.push_back(ParseRecord(scanner, item, schema));
    } else {
      SkipSchemaItem(scanner, keyword);
    }
  });
  record.range = scanner.GetRangeFrom(begin);
  return record;
}

ImportedField ParseImportedField(Scanner& scanner, size_t begin) {
  scanner.ExpectWord("field");
  const SourceRange path = scanner.ReadWord("REFERENCE.FIELD");
  const size_t dot = path.text().find('.');
  if (dot == std::string_view::npos) {
    path.ThrowError("expected REFERENCE.FIELD, got " + Quoted(path.text()));
  }
  scanner.ExpectWord("as");
  std::string name = scanner.ReadName("a field name");
  scanner.Expect('{');
  scanner.Expect('}');
  return {std::move(name), std::string(path.text().substr(0, dot)),
          std::string(path.text().substr(dot + 1)), scanner.GetRangeFrom(begin)};
}

void ParseSchemaItem(Scanner& scanner, size_t begin, Schema& schema) {
  const SourceRange keyword = scanner.ReadWord("a declaration such as document or rank-profile");
  const std::string_view word = keyword.text();
  if (word == "document") {
    schema.document = ParseRecord(scanner, begin, schema);
  } else if (word == "struct") {
    schema.structs.push_back(ParseRecord(scanner, begin, schema));
  } else if (word == "field") {
    schema.fields.push_back(ParseField(scanner, begin));
  } else if (word == "import") {
    schema.imported_fields.push_back(ParseImportedField(scanner, begin));
  } else if (word == "constant") {
    schema.constants.push_back(
        ParseConstantBlock(scanner, begin, scanner.ReadName("a constant name")));
  } else if (word == "onnx-model") {
    schema.onnx_models.push_back(ParseOnnxModel(scanner, begin));
  } else if (word == "rank-profile" || word == "model") {
    ParseRankProfile(scanner, begin, schema.profiles);
  } else {
    SkipSchemaItem(scanner, keyword);
  }
}

}  // namespace

Schema ParseSchema(const SourceRange& source) {
  Scanner scanner(source);
  Schema schema{.range = source};
  if (scanner.IsAtEnd()) return schema;
  const size_t begin = scanner.FindNextToken();
  if (scanner.TryConsumeWord("document")) {
    schema.document = ParseRecord(scanner, begin, schema);
    schema.name = schema.document.name;
  } else {
    if (!scanner.TryConsumeWord("search")) scanner.ExpectWord("schema");
    schema.name = scanner.ReadName("a schema name");
    schema.parents = scanner.ReadParents();
    schema.body = scanner.ReadBlock([&](size_t item) { ParseSchemaItem(scanner, item, schema); });
  }
  schema.range = scanner.GetRangeFrom(begin);
  if (!scanner.IsAtEnd()) scanner.ThrowExpected("the end of the file");
  return schema;
}

}  // namespace oi::schema
