#include "base/limits.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "base/strings.h"

namespace oi {
namespace {

struct NamedLimit {
  const char* name;
  int64_t Limits::* field;
  const char* unit;
};

constexpr auto kLimits = std::to_array<NamedLimit>({
    {"file_bytes", &Limits::file_bytes, "file bytes"},
    {"nodes", &Limits::nodes, "nodes"},
    {"rank", &Limits::rank, "axes in a tensor"},
    {"cells", &Limits::cells, "cells in a stored tensor"},
    {"computed_cells", &Limits::computed_cells, "cells in a computed tensor"},
    {"work", &Limits::work, "operations at import"},
    {"graph_nesting", &Limits::graph_nesting, "levels of nested subgraphs and functions"},
    {"expression_nesting", &Limits::expression_nesting, "levels of nested expression"},
    {"emitted_bytes", &Limits::emitted_bytes, "bytes of expression text"},
    {"scorer_bytes", &Limits::scorer_bytes, "bytes of memory for a scorer"},
    {"scoring_work", &Limits::scoring_work, "operations to score a document"},
});

}  // namespace

void Limits::Set(const std::string& name, int64_t value) {
  std::vector<std::string> names;
  for (const NamedLimit& limit : kLimits) {
    if (name == limit.name) {
      if (value < 1) {
        ThrowError(ErrorCode::kInvalidOption, "the limit {} must be at least 1, got {}", name,
                   value);
      }
      this->*limit.field = value;
      return;
    }
    names.emplace_back(limit.name);
  }
  ThrowError(ErrorCode::kInvalidOption, "unknown limit {}{}", Quoted(name),
             FormatSuggestion(name, names));
}

void Limits::ThrowExceeded(int64_t Limits::* limit, int64_t amount) const {
  const NamedLimit& named = *std::ranges::find(kLimits, limit, &NamedLimit::field);
  // A cumulative `amount` is only a lower bound of what the model requires.
  const int64_t example = std::max(amount, 2 * std::min(this->*limit, int64_t{1} << 61));
  throw MakeError(ErrorCode::kLimitExceeded, "{} {} exceed the limit of {}", amount, named.unit,
                  this->*limit)
      .AddFix("raise it with", {"limits", named.name, std::to_string(example)});
}

}  // namespace oi
