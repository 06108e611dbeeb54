#include "base/settings.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/strings.h"

namespace oi {
namespace {

enum class SettingType : uint8_t { kSwitch, kNumber, kString, kStringList, kShape, kTensor };

struct SettingSyntax {
  std::string_view key;  // Also the Python keyword.
  const char* flag;
  const char* field;
  SettingType type;  // Of the value, or of each entry's value if the setting is a map.
};

constexpr auto kSettings = std::to_array<SettingSyntax>({
    {"bindings", "--bind", "Options::bindings", SettingType::kString},
    {"constants", "--const", "Options::constants", SettingType::kTensor},
    {"dims", "--dim", "Options::dims", SettingType::kNumber},
    {"force", "--force", "WriteOptions::force", SettingType::kSwitch},
    {"inherits", "--inherits", "WriteOptions::inherits", SettingType::kString},
    {"limits", "--limit", "Options::limits", SettingType::kNumber},
    {"max_dims", "--max-dim", "Options::max_dims", SettingType::kNumber},
    {"name", "--name", "Options::name", SettingType::kString},
    {"outputs", "--output", "Options::outputs", SettingType::kStringList},
    {"precision", "--precision", "Options::precision", SettingType::kString},
    {"reset_settings", "--reset-settings", "WriteOptions::reset_settings", SettingType::kSwitch},
    {"schema", "--schema", "WriteOptions::schema", SettingType::kString},
    {"shapes", "--shape", "Options::shapes", SettingType::kShape},
    {"simd", "--simd", "Options::simd", SettingType::kString},
    {"threads", "--threads", "Options::threads", SettingType::kNumber},
});

std::atomic<Interface> process_interface = Interface::kCpp;

const SettingSyntax& GetSettingSyntax(std::string_view key) {
  const auto* syntax = std::ranges::find(kSettings, key, &SettingSyntax::key);
  if (syntax == kSettings.end()) ThrowError(ErrorCode::kInternal, "unknown setting key {}", key);
  return *syntax;
}

// Encloses `text` in `quote`, with the backslash escapes that C++, Python and $'...' share.
std::string FormatStringLiteral(std::string_view text, char quote, Interface interface) {
  const bool is_printable = Printable(text) == text;
  std::string literal(1, quote);
  for (const unsigned char byte : text) {
    if (static_cast<char>(byte) == quote || byte == '\\') literal += '\\';
    if (is_printable || absl::ascii_isprint(byte)) {
      literal += static_cast<char>(byte);
    } else if (interface == Interface::kPython && !absl::ascii_isascii(byte)) {
      literal += std::format("\\udc{:02x}", byte);  // The "surrogateescape" encoding of the byte.
    } else {
      literal += std::format("\\{:03o}", byte);
    }
  }
  return literal + quote;
}

std::string QuoteShellWord(std::string_view word) {
  const auto is_literal = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("_-+=.,:/@%").contains(c);
  };
  if (std::ranges::all_of(word, is_literal)) return std::string(word);
  if (Printable(word) != word)
    return "$" + FormatStringLiteral(word, '\'', Interface::kCommandLine);
  return absl::StrCat("'", absl::StrReplaceAll(std::string(word), {{"'", R"('\'')"}}), "'");
}

// A map entry cannot be shown without a value, so it gets a placeholder if it has no example.
std::string GetExampleValue(const Setting& setting, SettingType type) {
  if (!setting.value.empty() || setting.name.empty()) return setting.value;
  return type == SettingType::kNumber ? "N" : type == SettingType::kShape ? "NxM" : "VALUE";
}

std::string FormatFlag(const Setting& setting) {
  const SettingSyntax& syntax = GetSettingSyntax(setting.key);
  std::string argument = syntax.type == SettingType::kTensor && !setting.name.empty()
                             ? "FILE"
                             : GetExampleValue(setting, syntax.type);
  if (!setting.name.empty()) argument.insert(0, setting.name + "=");
  if (argument.empty()) return syntax.flag;
  // A separate argument that starts with a dash would be parsed as a flag.
  return absl::StrCat(syntax.flag, argument.starts_with('-') ? "=" : " ", QuoteShellWord(argument));
}

// Returns the Python or C++ expression of a value, or "" if the setting has no example.
std::string FormatSettingValue(const Setting& setting, SettingType type, Interface interface) {
  std::string value = GetExampleValue(setting, type);
  const bool is_python = interface == Interface::kPython;
  const auto format_list = [&](const std::string& items) {
    return absl::StrCat(is_python ? "[" : "{", items, is_python ? "]" : "}");
  };
  switch (type) {
    case SettingType::kSwitch:
      return is_python ? "True" : "true";
    case SettingType::kNumber:
      return value;
    case SettingType::kString:
      return value.empty() ? "" : FormatStringLiteral(value, '"', interface);
    case SettingType::kStringList:
      return value.empty() ? "" : format_list(FormatStringLiteral(value, '"', interface));
    case SettingType::kShape:
      return value.empty() ? "" : format_list(absl::StrReplaceAll(value, {{"x", ", "}}));
    case SettingType::kTensor:
      return is_python ? "ARRAY" : "TENSOR";
  }
  std::unreachable();
}

// Returns the Python keyword argument or the C++ assignment for `settings`, which have one key.
std::string FormatAssignment(std::span<const Setting> settings, Interface interface) {
  const bool is_python = interface == Interface::kPython;
  const SettingSyntax& syntax = GetSettingSyntax(settings[0].key);
  std::string value = FormatSettingValue(settings[0], syntax.type, interface);
  if (!settings[0].name.empty()) {
    const auto append_entry = [&](std::string* text, const Setting& entry) {
      absl::StrAppend(text, is_python ? "" : "{", FormatStringLiteral(entry.name, '"', interface),
                      is_python ? ": " : ", ", FormatSettingValue(entry, syntax.type, interface),
                      is_python ? "" : "}");
    };
    value = absl::StrCat("{", absl::StrJoin(settings, ", ", append_entry), "}");
  }
  if (is_python) return absl::StrCat(settings[0].key, "=", value.empty() ? "..." : value);
  return absl::StrCat(syntax.field, value.empty() ? "" : " = ", value);
}

}  // namespace

Interface GetInterface() { return process_interface; }

void SetInterface(Interface interface) { process_interface = interface; }

std::string FormatSettings(std::span<const Setting> settings, Interface interface) {
  std::vector<std::string> parts;
  if (interface == Interface::kCommandLine) {
    for (const Setting& setting : settings) parts.push_back(FormatFlag(setting));
    return absl::StrJoin(parts, " ");
  }
  while (!settings.empty()) {
    size_t count = 1;
    while (count < settings.size() && settings[count].key == settings[0].key) ++count;
    parts.push_back(FormatAssignment(settings.first(count), interface));
    settings = settings.subspan(count);
  }
  return absl::StrJoin(parts, ", ");
}

std::string FormatSetting(const Setting& setting, Interface interface) {
  return FormatSettings({&setting, 1}, interface);
}

std::string FormatDiagnostic(const Diagnostic& diagnostic, Interface interface) {
  std::string line;
  for (const ErrorContext& context : diagnostic.context) {
    if (!context.label.empty()) absl::StrAppend(&line, context.label, ": ");
  }
  line += diagnostic.cause;
  for (size_t i = 0; i < diagnostic.fixes.size(); ++i) {
    const Fix& fix = diagnostic.fixes[i];
    const char* separator = i + 1 < diagnostic.fixes.size() ? ", " : ", or ";
    absl::StrAppend(&line, i == 0 ? "; " : separator, fix.action, fix.settings.empty() ? "" : " ",
                    FormatSettings(fix.settings, interface));
  }
  return line;
}

}  // namespace oi
