// Reads the tokens and blocks of a schema file. Tokenization depends on the context, so the parser
// requests one kind of token at a time. Every error has the file and the line.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "config/schema/syntax.h"

namespace oi::schema {

class Scanner {
 public:
  // Throws if `source` is not in an ASCII-compatible encoding.
  explicit Scanner(SourceRange source);

  // Each of these first skips whitespace, line breaks and comments, if the token follows them.
  bool IsAtEnd() const;
  char Peek() const;  // 0 at the end of the file.
  bool TryConsume(char token);
  void Expect(char token);
  bool TryConsumeWord(std::string_view word);
  void ExpectWord(std::string_view word);
  // `description` is used in the error: "a field name".
  SourceRange ReadWord(std::string_view description);
  std::string ReadName(std::string_view description);
  // Reads a quoted string, or a word.
  std::string ReadQuotedName(std::string_view description);
  // Reads a data type such as `map<string, int>`, and returns it without whitespace.
  std::string ReadTypeText();
  FeatureType ReadFeatureType();
  // Reads a quoted string, a bracketed tensor value, or other text up to whitespace.
  SourceRange ReadValue();
  // Reads `inherits a, b`, if it follows.
  std::vector<ParentName> ReadParents();

  // Reads `name: value`, where the name starts at `begin` and the colon is next.
  Property ReadProperty(std::string name, size_t begin);

  // Reads `: text` up to the end of the line or an unmatched `}`, or else `{ text }`. Returns the
  // trimmed text. In an expression, Vespa counts the braces in comments and strings too; with
  // `is_script`, those are skipped.
  SourceRange ReadEmbeddedText(bool is_script = false);

  // Reads `{ item... }`, and returns the range between the braces. `read_item` is called with the
  // offset of each item, and must consume it.
  SourceRange ReadBlock(const std::function<void(size_t begin)>& read_item);

  // Skips the rest of a statement that has the form `keyword names: values` or `keyword names
  // {...}`. Returns false if it has neither a value nor a block.
  bool SkipStatement();

  // Whether the next token is on the current line, and is not `}`.
  bool HasMoreOnLine() const;

  // The offset of the next token.
  size_t FindNextToken() const;
  // The range from `begin` to the end of the last consumed token.
  SourceRange GetRangeFrom(size_t begin) const { return {source_.file, begin, position_}; }

  [[noreturn]] void ThrowExpected(std::string_view description) const;

 private:
  char GetChar(size_t offset) const { return offset < source_.end ? text_[offset] : '\0'; }
  size_t FindWordEnd(size_t offset) const;
  size_t FindLineEnd(size_t offset) const;
  // Returns the offset after the string, the comment or the single character at `offset`.
  size_t SkipAtom(size_t offset) const;
  // Returns the offset after the bracket that closes the one at `offset`.
  size_t SkipBrackets(size_t offset, bool skips_atoms) const;

  SourceRange source_;
  std::string_view text_;  // The entire file.
  size_t position_;
  int block_depth_ = 0;
};

}  // namespace oi::schema
