// Vespa's features that build the inputs of a transformer from token sequences.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "expression/signature.h"

namespace oi {

// `tokenInputIds(128,query(q),attribute(t))`, a similar feature, or the shorthand
// `tokens(query(q),attribute(t))`, which stands for the feature that suits the bound input.
struct TokenFeature {
  std::string name;
  std::vector<std::string> special_ids;  // Empty, or the start and separator ids.
  int64_t length = 0;                    // 0 for the shorthand.
  std::vector<std::string> sources;      // The features that contain the token sequences.

  // Returns nullopt for any other feature. `feature` must have no whitespace.
  static std::optional<TokenFeature> Parse(const std::string& feature);

  bool is_shorthand() const { return length == 0; }
  TensorType type() const { return TensorType::FromShape(CellType::kFloat, {1, length}); }

  // Replaces the shorthand by the feature that the name and the size of `port` require.
  TokenFeature Expand(const Port& port) const;

  std::string Format() const;
};

}  // namespace oi
