// Parses `.sd` and `.profile` files. Settings that do not affect ranking are skipped, so that those
// of newer Vespa versions are accepted. Every error has the file and the line.
#pragma once

#include <vector>

#include "config/schema/syntax.h"

namespace oi::schema {

// The name of the result is empty if `source` has only whitespace and comments.
Schema ParseSchema(const SourceRange& source);

std::vector<RankProfile> ParseProfileFile(const SourceRange& source);

}  // namespace oi::schema
