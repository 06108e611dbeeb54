#include "config/schema/scanner.h"

#include <algorithm>
#include <format>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/strings.h"

namespace oi::schema {
namespace {

// Bounds the recursion of the parser.
constexpr int kMaxBlockDepth = 32;

bool IsQuote(char c) { return c == '"' || c == '\''; }

std::string RemoveQuotes(std::string_view text) {
  const bool is_quoted = text.size() >= 2 && IsQuote(text.front()) && text.back() == text.front();
  return std::string(is_quoted ? text.substr(1, text.size() - 2) : text);
}

}  // namespace

Scanner::Scanner(SourceRange source)
    : source_(std::move(source)), text_(source_.file->text), position_(source_.begin) {
  if (const size_t offset = source_.text().find('\0'); offset != std::string_view::npos) {
    source_.Slice(offset, offset)
        .ThrowError("the file contains a NUL byte, as UTF-16 text does; save it as UTF-8");
  }
}

size_t Scanner::FindLineEnd(size_t offset) const {
  return std::min(text_.find_first_of("\r\n", offset), source_.end);
}

size_t Scanner::FindWordEnd(size_t offset) const {
  while (absl::ascii_isalnum(GetChar(offset)) || std::string_view("_-.$").contains(GetChar(offset)))
    ++offset;
  return offset;
}

size_t Scanner::FindNextToken() const {
  size_t offset = position_;
  while (absl::ascii_isspace(GetChar(offset)) || GetChar(offset) == '#') offset = SkipAtom(offset);
  return offset;
}

size_t Scanner::SkipAtom(size_t offset) const {
  const char first = GetChar(offset);
  if (first == '#') return FindLineEnd(offset);
  if (!IsQuote(first)) return offset + 1;
  // A backslash escapes a quote in an indexing script, but not elsewhere: `"\"` is complete.
  size_t first_quote = 0;
  for (size_t end = offset + 1; GetChar(end) != '\0' && GetChar(end) != '\n'; ++end) {
    if (GetChar(end) == first) return end + 1;
    if (GetChar(end) != '\\') continue;
    if (GetChar(++end) == first && first_quote == 0) first_quote = end;
  }
  if (first_quote == 0) {
    SourceRange{source_.file, offset, offset}.ThrowError("the string has no closing quote");
  }
  return first_quote + 1;
}

size_t Scanner::SkipBrackets(size_t offset, bool skips_atoms) const {
  const char open = GetChar(offset);
  const char close = open == '{' ? '}' : open == '[' ? ']' : open == '(' ? ')' : '>';
  int64_t depth = 0;
  for (size_t end = offset; end < source_.end; end = skips_atoms ? SkipAtom(end) : end + 1) {
    if (text_[end] == open) ++depth;
    if (text_[end] == close && --depth == 0) return end + 1;
  }
  SourceRange{source_.file, offset, offset}.ThrowError(
      std::format(R"("{}" has no matching "{}")", open, close));
}

bool Scanner::IsAtEnd() const { return FindNextToken() >= source_.end; }

char Scanner::Peek() const { return GetChar(FindNextToken()); }

bool Scanner::HasMoreOnLine() const {
  const size_t next = FindNextToken();
  return next < source_.end && text_[next] != '}' &&
         text_.substr(position_, next - position_).find_first_of("\r\n") == std::string_view::npos;
}

bool Scanner::TryConsume(char token) {
  if (Peek() != token) return false;
  position_ = FindNextToken() + 1;
  return true;
}

void Scanner::Expect(char token) {
  if (!TryConsume(token)) ThrowExpected(Quoted({&token, 1}));
}

bool Scanner::TryConsumeWord(std::string_view word) {
  const size_t begin = FindNextToken();
  if (text_.substr(begin, FindWordEnd(begin) - begin) != word) return false;
  position_ = begin + word.size();
  return true;
}

void Scanner::ExpectWord(std::string_view word) {
  if (!TryConsumeWord(word)) ThrowExpected(Quoted(word));
}

SourceRange Scanner::ReadWord(std::string_view description) {
  const size_t begin = FindNextToken();
  if (FindWordEnd(begin) == begin) ThrowExpected(description);
  position_ = FindWordEnd(begin);
  return GetRangeFrom(begin);
}

std::string Scanner::ReadName(std::string_view description) {
  return std::string(ReadWord(description).text());
}

std::string Scanner::ReadQuotedName(std::string_view description) {
  return IsQuote(Peek()) ? RemoveQuotes(ReadValue().text()) : ReadName(description);
}

std::string Scanner::ReadTypeText() {
  const size_t begin = ReadWord("a type").begin;
  for (const char bracket : {'<', '(', '['}) {
    if (Peek() == bracket) position_ = SkipBrackets(FindNextToken(), false);
  }
  std::string type(GetRangeFrom(begin).text());
  std::erase_if(type, absl::ascii_isspace);
  return type;
}

FeatureType Scanner::ReadFeatureType() {
  const size_t begin = FindNextToken();
  const std::string text = ReadTypeText();
  if (text == "float" || text == "long" || text == "int") return {};  // A scalar is a double.
  const std::optional<FeatureType> type = FeatureType::Parse(text);
  if (!type) {
    GetRangeFrom(begin).ThrowError("expected a type such as double or tensor<float>(x[4]), got " +
                                   Quoted(text));
  }
  return *type;
}

SourceRange Scanner::ReadValue() {
  const size_t begin = FindNextToken();
  const char first = GetChar(begin);
  size_t end = begin;
  if (IsQuote(first)) {
    end = SkipAtom(begin);
  } else if (first == '{' || first == '[') {
    end = SkipBrackets(begin, true);
  } else {
    end = std::min(text_.find_first_of(" \t\f\r\n#{}", begin), source_.end);
  }
  if (end == begin) ThrowExpected("a value");
  position_ = end;
  return GetRangeFrom(begin);
}

std::vector<ParentName> Scanner::ReadParents() {
  std::vector<ParentName> parents;
  for (bool has_more = TryConsumeWord("inherits"); has_more; has_more = TryConsume(',')) {
    SourceRange range = ReadWord("the name of a parent");
    parents.push_back({std::string(range.text()), std::move(range)});
  }
  return parents;
}

Property Scanner::ReadProperty(std::string name, size_t begin) {
  Expect(':');
  const size_t value_begin = ReadValue().begin;
  // An unquoted value may have whitespace after a comma, or around parentheses.
  while (HasMoreOnLine() && (std::string_view(",(").contains(text_[position_ - 1]) ||
                             std::string_view(",()").contains(Peek()))) {
    ReadValue();
  }
  const SourceRange value = GetRangeFrom(value_begin);
  return {std::move(name), RemoveQuotes(value.text()), value, GetRangeFrom(begin)};
}

SourceRange Scanner::ReadEmbeddedText(bool is_script) {
  if (!TryConsume(':')) {
    if (Peek() != '{') ThrowExpected(R"(":" or "{")");
    const size_t open = FindNextToken();
    position_ = SkipBrackets(open, is_script);
    return SourceRange{source_.file, open + 1, position_ - 1}.TrimWhitespace();
  }
  const size_t begin = position_;
  size_t end = begin;
  for (char previous = ':'; end < source_.end && text_[end] != '}';) {
    const char next = text_[end];
    // A script continues on the next line after an operator.
    const bool is_continued = is_script && std::string_view("|.(").contains(previous);
    if (!is_continued && (next == '\r' || next == '\n' || (is_script && next == '#'))) break;
    if (!absl::ascii_isspace(next) && next != '#') previous = next;
    end = next == '{' ? SkipBrackets(end, is_script) : is_script ? SkipAtom(end) : end + 1;
  }
  SourceRange range = SourceRange{source_.file, begin, end}.TrimWhitespace();
  if (!range.empty()) position_ = range.end;
  return range;
}

SourceRange Scanner::ReadBlock(const std::function<void(size_t)>& read_item) {
  Expect('{');
  const size_t begin = position_;
  if (++block_depth_ > kMaxBlockDepth) {
    GetRangeFrom(begin).ThrowError(
        std::format("blocks are nested more than {} deep", kMaxBlockDepth));
  }
  while (!TryConsume('}')) {
    if (IsAtEnd()) GetRangeFrom(begin).ThrowError(R"("{" has no matching "}")");
    read_item(FindNextToken());
  }
  --block_depth_;
  return {source_.file, begin, position_ - 1};
}

bool Scanner::SkipStatement() {
  while (HasMoreOnLine() && Peek() != ':' && Peek() != '{') {
    const size_t next = FindNextToken();
    position_ = std::max(FindWordEnd(next), SkipAtom(next));
  }
  const bool has_value = Peek() == ':';
  if (has_value) ReadProperty("", position_);
  if (Peek() != '{') return has_value;
  position_ = SkipBrackets(FindNextToken(), true);
  return true;
}

void Scanner::ThrowExpected(std::string_view description) const {
  constexpr size_t kMaxExcerptBytes = 30;
  const size_t begin = FindNextToken();
  const std::string actual =
      IsAtEnd()
          ? "the end of the file"
          : Quoted(text_.substr(begin, std::min(FindLineEnd(begin) - begin, kMaxExcerptBytes)));
  SourceRange{source_.file, begin, begin}.ThrowError(
      std::format("expected {}, got {}", description, actual));
}

}  // namespace oi::schema
