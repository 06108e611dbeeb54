// Positions in the text files of an application package.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace oi::schema {

struct SourceFile {
  std::string path;  // Relative to the application package.
  std::string text;  // The bytes of the file, including any byte-order mark.
};

// The bytes [begin, end) of a file. The default range has no file.
struct SourceRange {
  std::shared_ptr<const SourceFile> file;
  size_t begin = 0;
  size_t end = 0;

  // Returns the range of all of `text`, after any UTF-8 byte-order mark.
  static SourceRange FromFile(std::string path, std::string text);

  bool empty() const { return begin == end; }
  std::string_view text() const;

  // `from` and `to` are offsets in text().
  SourceRange Slice(size_t from, size_t to) const { return {file, begin + from, begin + to}; }
  SourceRange TrimWhitespace() const;

  // Returns `schemas/doc.sd:12`, escaped for printing. Takes time linear in `begin`.
  std::string FormatLocation() const;

  // Throws a kInvalidInput Error with the diagnostic "LOCATION: `message`".
  [[noreturn]] void ThrowError(std::string_view message) const;
};

}  // namespace oi::schema
