#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace oi::parser {

// Labels `position` as `column 7, at "+ b)"`, preceded by the line number if `text` has several
// lines.
ErrorContext MakePositionContext(std::string_view text, size_t position);

// Returns `feature` without the whitespace outside its quoted strings.
std::string StripFeatureWhitespace(std::string_view feature);

// Reads the tokens of an expression. Tokenization depends on the context, so the parser requests
// one kind of token at a time. Each function first skips whitespace, and an Error refers to
// position().
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  size_t position() const { return position_; }
  void Seek(size_t position) { position_ = position; }

  // Returns the next character without consuming it, or 0 at the end of the text.
  char Peek();
  bool IsAtEnd();
  bool TryConsume(std::string_view token);
  void Expect(char token);

  // Returns an empty string if the next token is not a name.
  std::string_view TryReadName();
  std::string ReadName();

  double ReadNumber();
  int64_t ReadIndex();
  std::string ReadString();

  // After a name, skips the rest of a feature, such as `(title).proximity`.
  void SkipFeatureSuffix();
  // After `tensor`, skips the rest of a type, such as `<float>(x[2])`, if cells or a body follow
  // it. Otherwise returns false and consumes nothing.
  bool SkipTypeSuffix();

 private:
  char current() const { return position_ < text_.size() ? text_[position_] : '\0'; }
  template <typename Predicate>
  std::string_view ReadWhile(Predicate predicate);
  char ReadEscapeSequence();

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace oi::parser
