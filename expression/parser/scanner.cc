#include "expression/parser/scanner.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/error.h"
#include "base/strings.h"

namespace oi::parser {
namespace {

bool IsDigit(char c) { return absl::ascii_isdigit(c); }
bool IsSpace(char c) { return absl::ascii_isspace(c); }
bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '@' || c == '$'; }

// Tracks the double-quoted strings in a feature's arguments.
class QuoteTracker {
 public:
  // Consumes the next character, `c`, and returns whether no string was open before it.
  bool Advance(char c) {
    const bool was_open = open_;
    if (c == '"' && !escaped_) open_ = !open_;
    escaped_ = open_ && !escaped_ && c == '\\';
    return !was_open;
  }

 private:
  bool open_ = false;
  bool escaped_ = false;
};

}  // namespace

ErrorContext MakePositionContext(std::string_view text, size_t position) {
  constexpr size_t kMaxExcerptLength = 24;
  const std::string_view before = text.substr(0, position);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_character = [](char c) { return (c & 0xc0) != 0x80; };
  const int64_t line_number = std::ranges::count(before, '\n') + 1;
  const int64_t column = std::ranges::count_if(line, starts_character) + 1;
  std::string label = text.contains('\n') ? absl::StrCat("line ", line_number, ", ") : "";
  const std::string_view excerpt = text.substr(position, kMaxExcerptLength);
  absl::StrAppend(&label, "column ", column, ", at ",
                  excerpt.empty() ? "the end" : Quoted(excerpt.substr(0, excerpt.find('\n'))));
  return {ContextKind::kPosition, absl::StrCat(line_number, ":", column), label};
}

std::string StripFeatureWhitespace(std::string_view feature) {
  std::string stripped;
  QuoteTracker quotes;
  for (const char c : feature) {
    if (!quotes.Advance(c) || !IsSpace(c)) stripped += c;
  }
  return stripped;
}

template <typename Predicate>
std::string_view Scanner::ReadWhile(Predicate predicate) {
  const size_t start = position_;
  while (position_ < text_.size() && predicate(text_[position_])) ++position_;
  return text_.substr(start, position_ - start);
}

char Scanner::Peek() {
  ReadWhile(IsSpace);
  return current();
}

bool Scanner::IsAtEnd() { return Peek() == '\0' && position_ == text_.size(); }

bool Scanner::TryConsume(std::string_view token) {
  if (Peek() != token[0] || !text_.substr(position_).starts_with(token)) return false;
  position_ += token.size();
  return true;
}

void Scanner::Expect(char token) {
  if (Peek() != token) ThrowInvalidInput("expected {}", Quoted({&token, 1}));
  ++position_;
}

std::string_view Scanner::TryReadName() { return Peek() == '$' ? "" : ReadWhile(IsNameCharacter); }

std::string Scanner::ReadName() {
  const std::string_view name = TryReadName();
  if (name.empty()) ThrowInvalidInput("expected a name");
  return std::string(name);
}

double Scanner::ReadNumber() {
  if (!IsDigit(Peek())) ThrowInvalidInput("expected a number");
  const size_t start = position_;
  const auto skip = [&](char a, char b) {
    return (current() == a || current() == b) && ++position_ > 0;
  };
  ReadWhile(IsDigit);
  if (skip('.', '.')) ReadWhile(IsDigit);
  if (skip('e', 'E')) {
    skip('+', '-');
    ReadWhile(IsDigit);
  }
  double number = 0;
  if (!absl::SimpleAtod({text_.data() + start, position_ - start}, &number)) {
    ThrowInvalidInput("expected the digits of an exponent");
  }
  return number;
}

int64_t Scanner::ReadIndex() {
  const bool quoted = Peek() == '"' || Peek() == '\'';
  const size_t start = position_;
  const std::string digits = quoted ? ReadString() : std::string(ReadWhile(IsNameCharacter));
  int64_t index = 0;
  if (!std::ranges::all_of(digits, IsDigit) || !absl::SimpleAtoi(digits, &index)) {
    position_ = start;
    ThrowUnsupported(
        "expected an index, such as 0 or (i); labels require a mapped dimension, and only dense "
        "tensors are supported");
  }
  return index;
}

char Scanner::ReadEscapeSequence() {
  constexpr std::string_view kEscapeLetters = "\"'\\fnrt";
  constexpr std::string_view kEscapedCharacters = "\"'\\\f\n\r\t";
  if (const size_t index = kEscapeLetters.find(current()); index != std::string_view::npos) {
    ++position_;
    return kEscapedCharacters[index];
  }
  const std::string code(text_.substr(position_, 3));
  if (code.size() < 3 || code[0] != 'x' || !std::all_of(&code[1], &code[3], absl::ascii_isxdigit)) {
    ThrowInvalidInput(R"(expected one of \" \' \\ \f \n \r \t \xNN)");
  }
  position_ += code.size();
  return static_cast<char>(std::stoi(code.substr(1), nullptr, 16));
}

std::string Scanner::ReadString() {
  const char quote = Peek();
  std::string value;
  for (++position_; current() != quote;) {
    if (current() == '\0') ThrowInvalidInput("unterminated string: expected a closing quote");
    const char c = text_[position_++];
    value += c == '\\' ? ReadEscapeSequence() : c;
  }
  ++position_;
  return value;
}

void Scanner::SkipFeatureSuffix() {
  const size_t end_of_name = position_;
  if (TryConsume("(")) {
    QuoteTracker quotes;
    for (int64_t depth = 1; depth > 0; ++position_) {
      if (position_ == text_.size()) Expect(')');
      if (quotes.Advance(current())) {
        depth += (current() == '(' ? 1 : 0) - (current() == ')' ? 1 : 0);
      }
    }
  } else {
    position_ = end_of_name;
  }
  if (current() == '.') ReadWhile([](char c) { return IsNameCharacter(c) || c == '.'; });
}

bool Scanner::SkipTypeSuffix() {
  const size_t start = position_;
  if ((!TryConsume("<") || (!TryReadName().empty() && TryConsume(">"))) && TryConsume("(")) {
    ReadWhile([](char c) { return c != ')'; });
    if (TryConsume(")") && (Peek() == ':' || Peek() == '(')) return true;
  }
  position_ = start;
  return false;
}

}  // namespace oi::parser
