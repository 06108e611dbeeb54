#include "config/migration/text_edit.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>

namespace oi::migration {
namespace {

using Lines = std::vector<std::string_view>;

// Each line includes its terminator, if it has one.
Lines SplitLines(std::string_view text) {
  Lines lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

// Returns how many lines to delete and to insert until the two sequences start with the same line.
// The search is bounded, so the diff takes linear time and is minimal only for local edits.
std::pair<size_t, size_t> FindNextMatch(std::span<const std::string_view> before,
                                        std::span<const std::string_view> after) {
  constexpr size_t kMaxDistance = 64;
  if (before.empty() || after.empty()) return {before.size(), after.size()};
  for (size_t distance = 0; distance <= kMaxDistance; ++distance) {
    for (size_t deleted = 0; deleted <= distance && deleted < before.size(); ++deleted) {
      const size_t inserted = distance - deleted;
      if (inserted < after.size() && before[deleted] == after[inserted]) return {deleted, inserted};
    }
  }
  return {1, 1};
}

struct DiffLine {
  char marker;  // ' ', '-' or '+'.
  std::string_view text;
};

std::vector<DiffLine> CompareLines(std::span<const std::string_view> before,
                                   std::span<const std::string_view> after) {
  std::vector<DiffLine> diff;
  while (!before.empty() || !after.empty()) {
    const auto [deleted, inserted] = FindNextMatch(before, after);
    const size_t equal = deleted + inserted == 0 ? 1 : 0;
    if (equal == 1) diff.push_back({' ', before[0]});
    for (const std::string_view line : before.first(deleted)) diff.push_back({'-', line});
    for (const std::string_view line : after.first(inserted)) diff.push_back({'+', line});
    before = before.subspan(deleted + equal);
    after = after.subspan(inserted + equal);
  }
  return diff;
}

}  // namespace

std::map<std::string, std::string> ApplyEdits(std::vector<TextEdit> edits) {
  std::ranges::stable_sort(edits, {}, [](const TextEdit& edit) { return edit.range.begin; });
  std::map<std::string, std::string> files;
  for (const auto& [range, text] : edits | std::views::reverse) {
    files.try_emplace(range.file->path, range.file->text)
        .first->second.replace(range.begin, range.end - range.begin, text);
  }
  return files;
}

TextEdit InsertLinesBefore(const schema::SourceRange& item, const std::vector<std::string>& lines) {
  const std::string& text = item.file->text;
  const size_t line_begin = item.begin == 0 ? 0 : text.rfind('\n', item.begin - 1) + 1;
  const std::string indentation =
      text.substr(line_begin, text.find_first_not_of(" \t", line_begin) - line_begin);
  const std::string level = indentation.ends_with('\t') ? "\t" : "    ";
  std::string inserted;
  for (const std::string& line : lines) {
    const size_t level_count = line.find_first_not_of('\t');
    for (size_t i = 0; i < level_count; ++i) inserted += level;
    inserted += line.substr(level_count) + (text.contains("\r\n") ? "\r\n" : "\n") + indentation;
  }
  return {{item.file, item.begin, item.begin}, inserted};
}

std::string FormatDiffHunks(const std::string& before, const std::string& after) {
  constexpr size_t kContextLines = 3;
  const std::vector<DiffLine> diff = CompareLines(SplitLines(before), SplitLines(after));
  std::vector<bool> is_shown(diff.size());
  for (size_t i = 0; i < diff.size(); ++i) {
    if (diff[i].marker == ' ') continue;
    const size_t end = std::min(i + kContextLines + 1, diff.size());
    for (size_t j = i - std::min(i, kContextLines); j < end; ++j) is_shown[j] = true;
  }

  std::string hunks;
  size_t old_line_count = 0;
  size_t new_line_count = 0;
  for (size_t i = 0; i < diff.size();) {
    const size_t old_begin = old_line_count;
    const size_t new_begin = new_line_count;
    const bool is_hunk = is_shown[i];
    std::string body;
    for (; i < diff.size() && is_shown[i] == is_hunk; ++i) {
      const auto& [marker, line] = diff[i];
      old_line_count += marker == '+' ? 0 : 1;
      new_line_count += marker == '-' ? 0 : 1;
      if (!is_hunk) continue;
      (body += marker) += line;
      if (!line.ends_with('\n')) body += "\n\\ No newline at end of file\n";
    }
    // An empty range has the number of the line that precedes it.
    const auto format_range = [](size_t begin, size_t end) {
      return std::format("{},{}", begin == end ? begin : begin + 1, end - begin);
    };
    if (is_hunk) {
      hunks += std::format("@@ -{} +{} @@\n{}", format_range(old_begin, old_line_count),
                           format_range(new_begin, new_line_count), body);
    }
  }
  return hunks;
}

}  // namespace oi::migration
