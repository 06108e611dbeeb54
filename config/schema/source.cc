#include "config/schema/source.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/error.h"
#include "base/strings.h"

namespace oi::schema {

SourceRange SourceRange::FromFile(std::string path, std::string text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const size_t begin = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  const size_t end = text.size();
  return {std::make_shared<const SourceFile>(SourceFile{std::move(path), std::move(text)}), begin,
          end};
}

std::string_view SourceRange::text() const {
  return file ? std::string_view(file->text).substr(begin, end - begin) : std::string_view();
}

SourceRange SourceRange::TrimWhitespace() const {
  SourceRange range = *this;
  while (!range.empty() && absl::ascii_isspace(file->text[range.begin])) ++range.begin;
  while (!range.empty() && absl::ascii_isspace(file->text[range.end - 1])) --range.end;
  return range;
}

std::string SourceRange::FormatLocation() const {
  const auto line = std::ranges::count(std::string_view(file->text).substr(0, begin), '\n') + 1;
  return absl::StrCat(Printable(file->path), ":", line);
}

void SourceRange::ThrowError(std::string_view message) const {
  const std::string_view before = std::string_view(file->text).substr(0, begin);
  const std::string position =
      absl::StrCat(std::ranges::count(before, '\n') + 1, ":", begin + 1 - (before.rfind('\n') + 1));
  throw Error(std::string(message))
      .AddSubject(ContextKind::kPosition, position)
      .AddContext(ErrorContext{ContextKind::kFile, file->path, FormatLocation()});
}

}  // namespace oi::schema
