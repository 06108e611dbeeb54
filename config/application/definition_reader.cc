#include "config/application/definition_reader.h"

#include <re2/re2.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "tensor/constant_file.h"

namespace oi {
namespace {

std::vector<ExpressionModule::Function> ParseFunctionBlocks(const std::string& text) {
  static const RE2 kFunction(R"((?m)^[ \t]*function (\w+)\(\) \{\s*expression: *([^\r\n]*))");
  std::vector<ExpressionModule::Function> functions;
  re2::StringPiece remaining(text);
  for (std::string name, body; RE2::FindAndConsume(&remaining, kFunction, &name, &body);)
    functions.push_back({.name = name, .expression = body});
  return functions;
}

void AddIdentifiers(const std::string& expression, std::set<std::string>& identifiers) {
  static const RE2 kIdentifier(R"(([A-Za-z_]\w*))");
  re2::StringPiece remaining(expression);
  for (std::string name; RE2::FindAndConsume(&remaining, kIdentifier, &name);)
    identifiers.insert(name);
}

Tensor ReadConstantFile(const Path& directory, const std::string& file, const std::string& type,
                        const Limits& limits) {
  try {
    return ReadConstant(ReadFile(ResolveInsideDirectory(directory, file), limits),
                        DetectConstantFormat(file), TensorType::Parse(type), limits);
  } catch (const Error& error) {
    throw error.AddContext(ContextKind::kFile, (directory / file).native());
  }
}

}  // namespace

ExpressionModule ReadDefinition(const Path& application, const Path& definition, Dialect dialect,
                                ExpressionModule emitted, const Limits& limits) {
  const bool is_model = dialect == Dialect::kModel;
  const std::string text = ReadFile(definition, limits);
  ExpressionModule module = {.name = std::move(emitted.name),
                             .inputs = std::move(emitted.inputs),
                             .outputs = std::move(emitted.outputs),
                             .strings = std::move(emitted.strings)};
  std::set<std::string> features;
  for (const ExpressionModule::Input& input : module.inputs) features.insert(input.feature);
  std::set<std::string> referenced;
  for (const ExpressionModule::Output& output : module.outputs) referenced.insert(output.function);

  // A function follows those that it calls.
  for (ExpressionModule::Function& function : ParseFunctionBlocks(text) | std::views::reverse) {
    if (!referenced.contains(function.name) || features.contains(function.name)) continue;
    std::string& body = function.expression;
    if (constexpr std::string_view kFile = "file:"; body.starts_with(kFile)) {
      body = ReadFile(ResolveInsideDirectory(application / (is_model ? "models" : "schemas"),
                                             body.substr(kFile.size())),
                      limits);
    }
    // The type check's branch is never taken, and may read features that only Vespa has.
    if (body.starts_with("if(1, 0, ")) body = "0";
    AddIdentifiers(body, referenced);
    module.functions.push_back(std::move(function));
  }
  std::ranges::reverse(module.functions);

  static const RE2 kConstant(R"((?m)^[ \t]*(?:constant\()?(\w+)\)? (tensor\S*): file:(\S+))");
  re2::StringPiece remaining(text);
  for (std::string name, type, file;
       RE2::FindAndConsume(&remaining, kConstant, &name, &type, &file);) {
    if (!referenced.contains(name)) continue;
    module.constants.push_back(
        {name,
         ReadConstantFile(is_model ? application / "models" : application, file, type, limits)});
  }
  return module;
}

}  // namespace oi
