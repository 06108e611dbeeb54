#include "config/provenance.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/strings.h"

namespace oi {

std::string FormatProvenance(const ExpressionModule& module, std::span<const int32_t> origins) {
  constexpr size_t kMaxShownOrigins = 3;
  std::string text;
  for (const int32_t index : origins.first(std::min(origins.size(), kMaxShownOrigins))) {
    const Origin& origin = module.origins[index];
    absl::StrAppend(&text, text.empty() ? "" : ", ", Printable(origin.op));
    if (!origin.name.empty())
      absl::StrAppend(&text, origin.op.empty() ? "" : " ", Quoted(origin.name));
    if (!origin.source.empty()) absl::StrAppend(&text, " (", Printable(origin.source), ")");
  }
  if (origins.size() > kMaxShownOrigins)
    absl::StrAppend(&text, " and ", origins.size() - kMaxShownOrigins, " more");
  return text;
}

}  // namespace oi
