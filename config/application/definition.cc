#include "config/application/definition.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/strings.h"
#include "config/codegen.h"
#include "config/generated_file.h"
#include "config/provenance.h"

namespace oi {
namespace {

// A longer expression is moved to a separate file, to keep the definition readable.
constexpr size_t kMaxInlineExpressionBytes = 20'000;

// Text from the model appears only in comments that start with a single `#`.
constexpr const char* kRecordLinePrefix = "    ## ";
constexpr const char* kFileKey = "file";

// Calls `visit(key, value)` for each line of the record.
template <typename Visitor>
void ForEachRecordLine(const std::string& text, Visitor visit) {
  static const RE2 kLine(absl::StrCat("(?m)^", kRecordLinePrefix, R"((\w+) ([^\r\n]*))"));
  re2::StringPiece remaining(text);
  for (std::string key, value; RE2::FindAndConsume(&remaining, kLine, &key, &value);)
    visit(key, value);
}

ImportRecord ParseImportRecord(const std::string& text) {
  ImportRecord record;
  ForEachRecordLine(text, [&](const std::string& key, const std::string& value) {
    if (key != kFileKey) record[key] = value;
  });
  return record;
}

void AddRecordedImports(const Path& directory, const char* extension, const std::string& schema,
                        std::vector<RecordedImport>& imports) {
  std::error_code ignored_error;
  for (const auto& entry : std::filesystem::directory_iterator(directory, ignored_error)) {
    if (entry.path().extension() != extension || !entry.is_regular_file()) continue;
    ImportRecord record = ParseImportRecord(ReadFile(entry));
    if (!record.empty()) imports.push_back({entry, schema, std::move(record)});
  }
}

class DefinitionFormatter {
 public:
  using References = std::span<const AtomicFileSet::Reference>;

  DefinitionFormatter(const ExpressionModule& module, const DefinitionFile& definition,
                      const ImportRecord& record)
      : module_(module), definition_(definition), record_(record) {
    for (const ExpressionModule::Constant& constant : module.constants) {
      parts_.push_back(definition.make_constant_part(constant));
    }
    for (const ExpressionModule::Function& function : module.functions) {
      if (function.expression.size() <= kMaxInlineExpressionBytes) continue;
      expression_part_indexes_[&function] = parts_.size();
      parts_.push_back({definition.expression_prefix + function.name, ".expression",
                        [&function](FileWriter& file) { file.Write(function.expression + "\n"); }});
    }
  }

  const std::vector<AtomicFileSet::Part>& parts() const { return parts_; }

  std::string FormatRoot(References files) const {
    // The checksum is inside the block, since a profile file must not start with a comment.
    std::vector<std::string> blocks = {
        absl::StrCat("    # Written by ", std::string(kChecksumPlaceholder),
                     ". Import the model again rather than edit this.\n")};
    blocks.insert(blocks.end(), definition_.preamble.begin(), definition_.preamble.end());
    blocks.push_back(FormatConstantsBlock(files));
    for (const ExpressionModule::Function& function : module_.functions) {
      blocks.push_back(FormatFunctionBlock(function, files));
    }
    blocks.push_back(FormatRecord(files));
    std::erase(blocks, "");
    return InsertChecksum(
        absl::StrCat(definition_.keyword, " ", module_.name,
                     definition_.parent.empty() ? "" : " inherits " + definition_.parent, " {\n",
                     absl::StrJoin(blocks, "\n"), "}\n"));
  }

  std::vector<AtomicFileSet::Reference> ParseReferences(const std::string& text) const {
    std::map<std::string, std::string> checksums;  // Keyed by path.
    ForEachRecordLine(text, [&](const std::string& key, const std::string& value) {
      const size_t space = value.find(' ');
      if (key == kFileKey) checksums[value.substr(space + 1)] = value.substr(0, space);
    });
    static const RE2 kReference(R"((?m)^ {8}(?:(expression)|\w[^ ]* tensor[^ ]*): file:([\w./]+))");
    std::vector<AtomicFileSet::Reference> references;
    re2::StringPiece remaining(text);
    for (std::string expression, name;
         RE2::FindAndConsume(&remaining, kReference, &expression, &name);) {
      const std::string path = (expression.empty() ? definition_.constant_base_directory
                                                   : definition_.expression_base_directory) +
                               name;
      references.push_back({path, checksums[path]});
    }
    return references;
  }

 private:
  static std::string FormatFileReference(const AtomicFileSet::Reference& file,
                                         const std::string& base_directory) {
    return "file:" + file.path.substr(base_directory.size());
  }

  std::string FormatRecord(References files) const {
    std::string lines;
    for (const auto& [key, value] : record_)
      absl::StrAppend(&lines, kRecordLinePrefix, key, " ", value, "\n");
    for (const auto& [path, checksum] : files)
      absl::StrAppend(&lines, kRecordLinePrefix, kFileKey, " ", checksum, " ", path, "\n");
    return lines.empty() ? "" : "    # The next import reads these lines.\n" + lines;
  }

  std::string FormatConstantsBlock(References files) const {
    std::vector<std::string> lines;
    for (const ExpressionModule::Constant& constant : module_.constants) {
      lines.push_back(absl::StrCat(
          definition_.format_constant_name(constant), " ", ToString(constant.value.type), ": ",
          FormatFileReference(files[lines.size()], definition_.constant_base_directory)));
    }
    return FormatBlock("constants", lines);
  }

  std::string FormatFunctionBlock(const ExpressionModule::Function& function,
                                  References files) const {
    const auto part = expression_part_indexes_.find(&function);
    const std::string body =
        part == expression_part_indexes_.end()
            ? function.expression
            : FormatFileReference(files[part->second], definition_.expression_base_directory);
    const std::string provenance = FormatProvenance(module_, function.origins);
    return (provenance.empty() ? "" : "    # " + provenance + "\n") +
           FormatBlock("function " + function.name + "()", {"expression: " + body});
  }

  const ExpressionModule& module_;
  const DefinitionFile& definition_;
  const ImportRecord& record_;
  std::vector<AtomicFileSet::Part> parts_;  // The constants in order, then the expressions.
  std::map<const ExpressionModule::Function*, size_t> expression_part_indexes_;
};

}  // namespace

void CheckDeployable(const CodegenResult& code) {
  // Two built-in rank profiles, and two keywords of Vespa's grammars.
  static const RE2 kReservedName("default|unranked|expression|function");
  if (RE2::FullMatch(code.module.name, kReservedName)) {
    throw MakeError(ErrorCode::kInvalidOption, "the model name {} is reserved by Vespa",
                    Quoted(code.module.name))
        .AddFix("choose another with", {"name", "", code.module.name + "_model"});
  }
  for (const ExpressionModule::Output& output : code.module.outputs) {
    if (!output.function.empty()) continue;
    throw MakeError(ErrorCode::kUnsupported, "output {} has 0 cells, and Vespa has no empty tensor",
                    Quoted(output.port.name))
        .AddFix("select the other outputs with", {"outputs"})
        .AddSubject(ContextKind::kOutput, output.port.name);
  }
  constexpr int kUserLevels = 2;  // The calling phase expression, and a function bound to an input.
  if (const int depth = code.feature_depth + kUserLevels; depth > kMaxFeatureDepth) {
    throw MakeError(
        ErrorCode::kUnsupported,
        "the model requires a chain of {} function calls, but Vespa supports at most {}", depth,
        kMaxFeatureDepth)
        .AddFix("shorten its sequences with", {"dims"})
        .AddFix({"use fewer layers"})
        .AddFix({"run it with onnx() instead"});
  }
}

std::vector<RecordedImport> FindRecordedImports(const Path& application, Dialect dialect) {
  std::vector<RecordedImport> imports;
  if (dialect == Dialect::kModel) {
    AddRecordedImports(application / "models", ".model", "", imports);
  } else {
    std::error_code ignored_error;
    for (const auto& entry :
         std::filesystem::directory_iterator(application / "schemas", ignored_error)) {
      AddRecordedImports(entry, ".profile", entry.path().filename(), imports);
    }
  }
  std::ranges::sort(imports, {}, &RecordedImport::path);
  return imports;
}

WriteResult WriteDefinition(const CodegenResult& code, const DefinitionFile& definition,
                            const Path& application, const DeploymentOptions& options) {
  CheckDeployable(code);
  const DefinitionFormatter formatter(code.module, definition, options.record);
  const auto check_existing_root = [&](const std::string& text) {
    const ImportRecord record = ParseImportRecord(text);
    if (options.check_existing_record && !record.empty())
      options.check_existing_record(application / definition.path, record);
  };
  return WriteFileSet(
      {definition.path, formatter.parts(),
       std::bind_front(&DefinitionFormatter::FormatRoot, &formatter),
       std::bind_front(&DefinitionFormatter::ParseReferences, &formatter), check_existing_root},
      application, options.force);
}

std::string FormatBlock(const std::string& title, const std::vector<std::string>& lines) {
  if (lines.empty()) return "";
  return absl::StrCat("    ", title, " {\n        ", absl::StrJoin(lines, "\n        "),
                      "\n    }\n");
}

std::string FormatChecksWarning(const ExpressionModule& module) {
  if (module.checks.empty()) return "";
  return absl::StrCat("\nVespa returns a score even where ONNX reports an error, for example: ",
                      Printable(module.checks[0].bounds.message),
                      ".\nKeep the inputs valid; the expr output format lists the conditions.\n");
}

}  // namespace oi
