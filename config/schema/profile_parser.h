// Parses the ranking declarations of a schema. Each function is called after the item's keyword,
// which starts at the offset `begin`.
#pragma once

#include <string>
#include <vector>

#include "config/schema/scanner.h"

namespace oi::schema {

// Appends the profile and its nested profiles to `profiles`. `outer_name` is the qualified name of
// the enclosing profile, if any.
void ParseRankProfile(Scanner& scanner, size_t begin, std::vector<RankProfile>& profiles,
                      const std::string& outer_name = "");

OnnxModel ParseOnnxModel(Scanner& scanner, size_t begin);

// Parses the block of a constant, whose `name` has been read.
Constant ParseConstantBlock(Scanner& scanner, size_t begin, std::string name);

}  // namespace oi::schema
