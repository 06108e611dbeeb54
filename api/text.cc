#include "onnx_import/text.h"

#include "api/exceptions.h"
#include "api/internal_state.h"
#include "base/files.h"
#include "base/strings.h"
#include "config/generated_file.h"
#include "expression/parser.h"

namespace onnx_import {
namespace {

// `#` starts a comment in an expression listing, in Graphviz, and in ONNX Runtime's config files.
constexpr std::string_view kWrittenBy = "# Written by ";

}  // namespace

std::string_view GetVersion() { return ONNX_IMPORT_VERSION; }

Result<std::string> Evaluate(std::string_view expression,
                             const std::map<std::string, std::string>& inputs,
                             const Limits& limits) {
  return CatchExceptions("", [&] {
    std::map<std::string, oi::Tensor> values;
    for (const auto& input : inputs) {
      values[input.first] = WithErrorContext(oi::ContextKind::kInput, input.first,
                                             [&] { return oi::ParseLiteral(input.second); });
    }
    return oi::ToLiteral(oi::EvaluateExpression(expression, values, ToInternal(limits)));
  });
}

std::string Printable(std::string_view text) { return oi::Printable(text); }

std::string Quoted(std::string_view text) { return oi::Quoted(text); }

std::string FormatSuggestion(std::string_view name, std::span<const std::string> candidates) {
  return oi::FormatSuggestion(name, candidates);
}

Status WriteText(const std::filesystem::path& path, std::string_view text, bool force) {
  return CatchExceptions("", [&] {
    oi::FileWriter file(path);
    // Shell redirection writes the same text without a checksum.
    if (!force && std::filesystem::exists(path) && oi::ReadFile(path) != text)
      oi::CheckReplaceable(path, kWrittenBy);
    file.Write(oi::InsertChecksum(
        std::string(kWrittenBy).append(oi::kChecksumPlaceholder).append("\n").append(text)));
    file.Commit();
  });
}

}  // namespace onnx_import
