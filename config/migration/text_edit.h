// Edits of the user's files, which keep every other byte.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/schema/source.h"

namespace oi::migration {

// Replaces `range` with `text`. An empty range is an insertion.
struct TextEdit {
  schema::SourceRange range;
  std::string text;
};

// Returns the new contents of each edited file, keyed by path. The ranges must not overlap.
// Insertions at one offset keep their order.
std::map<std::string, std::string> ApplyEdits(std::vector<TextEdit> edits);

// Returns the edit that inserts `lines` before `item`, with its indentation and the file's line
// ending. A line's leading tabs are further levels of indentation.
TextEdit InsertLinesBefore(const schema::SourceRange& item, const std::vector<std::string>& lines);

// Returns the hunks of a unified diff, with three lines of context.
std::string FormatDiffHunks(const std::string& before, const std::string& after);

}  // namespace oi::migration
