// The JSON parser for manifests, config files, tensors and test settings.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace oi {

struct JsonParseOptions {
  // Accepts the bare tokens NaN, Infinity and -Infinity, which Python writes, as strings.
  bool allow_non_finite = false;
  // Rejects a duplicate key, and nesting deeper than the default of Limits::expression_nesting.
  bool validate_structure = false;
};

// Parses UTF-8 `text`, which may have a byte-order mark and comments. Throws an Error with the line
// and column of a syntax error. `Json` is nlohmann::json or nlohmann::ordered_json.
template <typename Json>
Json ParseJson(std::string_view text, const JsonParseOptions& options = {});

}  // namespace oi
