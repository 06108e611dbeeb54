#include "config/text_format.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/strings.h"
#include "config/provenance.h"

namespace oi {
namespace {

// `"input_ids" int64[1,128]`
std::string FormatPort(const Port& port) {
  return absl::StrCat(Quoted(port.name), " ", ToString(port.element), ToString(port.shape));
}

std::string FormatInput(const ExpressionModule::Input& input) {
  if (input.feature.empty()) return absl::StrCat("  # ", FormatPort(input.port), " is empty\n");
  return absl::StrCat("  ", Printable(input.feature), ": ", ToString(input.type), "  # ",
                      input.column ? absl::StrCat("column ", *input.column, " of ") : "",
                      FormatPort(input.port), "\n");
}

std::string FormatConstant(const ExpressionModule::Constant& constant) {
  return absl::StrCat("  constant(", constant.name, "): ", ToString(constant.value.type), "\n");
}

std::string FormatFunction(const ExpressionModule& module,
                           const ExpressionModule::Function& function) {
  const std::string provenance = FormatProvenance(module, function.origins);
  return absl::StrCat("  ", function.name,
                      function.parameters.empty()
                          ? ": " + ToString(function.type)
                          : absl::StrCat("(", absl::StrJoin(function.parameters, ", "), ")"),
                      provenance.empty() ? "" : "  # ", provenance, "\n    ",
                      Printable(function.expression), "\n");
}

std::string FormatOutput(const ExpressionModule::Output& output) {
  if (output.function.empty()) return absl::StrCat("  # ", FormatPort(output.port), " is empty\n");
  std::string text = absl::StrCat("  ", output.function, "  # ", FormatPort(output.port));
  const char* separator = ", with the columns ";
  for (const std::string& label : output.labels) {
    absl::StrAppend(&text, std::exchange(separator, ", "), Quoted(label));
  }
  if (!output.scalar_function.empty()) {
    absl::StrAppend(&text, "\n  ", output.scalar_function, "  # the same, as a number");
  }
  return text + "\n";
}

std::string FormatCheck(const ExpressionModule::Check& check) {
  return absl::StrCat("  ", check.function, " in [", DoubleToString(check.bounds.low), ", ",
                      DoubleToString(check.bounds.high), "]  # or else ",
                      Printable(check.bounds.message), "\n");
}

template <typename Item, typename Formatter>
void AppendSection(std::string& text, const char* title, const std::vector<Item>& items,
                   Formatter format_item) {
  if (items.empty()) return;
  absl::StrAppend(&text, text.empty() ? "" : "\n", title, "\n");
  for (const Item& item : items) text += format_item(item);
}

}  // namespace

std::string FormatListing(const ExpressionModule& module) {
  std::string text;
  AppendSection(text, "inputs", module.inputs, FormatInput);
  AppendSection(text, "constants", module.constants, FormatConstant);
  AppendSection(
      text, "functions", module.functions,
      [&](const ExpressionModule::Function& function) { return FormatFunction(module, function); });
  AppendSection(text, "outputs", module.outputs, FormatOutput);
  AppendSection(text, "checks", module.checks, FormatCheck);
  return text;
}

}  // namespace oi
