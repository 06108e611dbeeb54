#include "expression/signature.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/strings.h"

namespace oi {

bool Binding::IsPerQuery() const {
  if (reads_only_query) return true;
  const auto is_per_query = [](const std::string& name) {
    return name.starts_with("query(") || name.starts_with("constant(");
  };
  return columns.empty() ? is_per_query(feature) : std::ranges::all_of(columns, is_per_query);
}

std::optional<double> RangeAssertion::FindFirstViolation(std::span<const double> values) const {
  const auto found =
      std::ranges::find_if_not(values, [&](double x) { return x >= low && x <= high; });
  return found == values.end() ? std::nullopt : std::optional(*found);
}

std::string RangeAssertion::FormatViolation(double value) const {
  return absl::StrCat(Printable(message), ": ", DoubleToString(value), " is not in [",
                      DoubleToString(low), ", ", DoubleToString(high), "]");
}

std::string ToString(const Origin& origin) {
  std::string text = origin.name.empty() && !origin.outputs.empty()
                         ? "the producer of " + Quoted(origin.outputs[0])
                         : "node " + Quoted(origin.name);
  absl::StrAppend(&text, " (", Printable(origin.domain), origin.domain.empty() ? "" : ".",
                  Printable(origin.op));
  if (origin.version > 0) absl::StrAppend(&text, "-", origin.version);
  if (!origin.source.empty()) absl::StrAppend(&text, ", ", Printable(origin.source));
  return text + ")";
}

ErrorContext MakeNodeContext(const Origin& origin) {
  const bool is_unnamed = origin.name.empty() && !origin.outputs.empty();
  return {ContextKind::kNode, is_unnamed ? origin.outputs[0] : origin.name, ToString(origin)};
}

}  // namespace oi
