// Uses a streaming scanner instead of a JSON library, since an embedding table can have hundreds of
// millions of cells.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/charconv.h"
#include "base/error.h"
#include "base/strings.h"
#include "tensor/constant_file/formats.h"

namespace oi {
namespace {

// Tracks the brackets of nested arrays during a row-major traversal of their cells.
class BracketTracker {
 public:
  explicit BracketTracker(Shape shape) : shape_(std::move(shape)), index_(shape_.size()) {}

  // The number of arrays that start at the current cell.
  size_t bracket_count() const { return bracket_count_; }
  // Whether the position is before the first cell or after the last.
  bool at_boundary() const { return bracket_count_ == shape_.size(); }

  // Advances to the next cell, and returns the number of arrays that end at the previous one.
  size_t Advance() {
    size_t axis = shape_.size();
    while (axis > 0 && ++index_[axis - 1] == shape_[axis - 1]) index_[--axis] = 0;
    return bracket_count_ = shape_.size() - axis;
  }

 private:
  Shape shape_;
  Shape index_;
  size_t bracket_count_ = shape_.size();
};

using DigitBuffer = std::array<char, 32>;

// Uses scientific notation from 1e15, since Vespa parses a number without a decimal point or an
// exponent as an int64, which could overflow.
template <typename Number>
std::string_view FormatShortest(Number value, DigitBuffer& digits) {
  char* const first = digits.data();
  char* const last = first + digits.size();
  return {first, std::fabs(value) < 1e15
                     ? std::to_chars(first, last, value).ptr
                     : std::to_chars(first, last, value, std::chars_format::scientific).ptr};
}

// Formats bfloat16 with float precision, since Vespa's Java engine stores it as an unrounded float.
std::string_view FormatCell(double value, CellType cell, DigitBuffer& digits) {
  if (std::isnan(value)) return R"("nan")";
  if (std::isinf(value)) return value > 0 ? R"("inf")" : R"("-inf")";
  if (value == 0) return std::signbit(value) ? "-0.0" : "0";
  if (cell != CellType::kDouble) {
    // Vespa parses a double and narrows it. That double rounding can yield the adjacent float.
    const std::string_view text = FormatShortest(static_cast<float>(value), digits);
    double parsed = 0;
    absl::from_chars(text.data(), text.data() + text.size(), parsed);
    if (static_cast<float>(parsed) == value) return text;
  }
  return FormatShortest(value, digits);
}

class Scanner {
 public:
  explicit Scanner(const ByteSource& source) : source_(source) {}

  bool AtEnd() {
    while (FillBuffer() && absl::ascii_isspace(rest_[0])) rest_.remove_prefix(1);
    return rest_.empty();
  }

  bool TryConsume(char expected) { return !AtEnd() && TryConsumeByte(expected); }

  void SkipByteOrderMark() {
    for (const char byte : std::string_view("\xEF\xBB\xBF")) TryConsumeByte(byte);
  }

  void Expect(char expected, const char* hint = "") {
    if (!TryConsume(expected))
      ThrowSyntaxError(absl::StrCat("expected '", std::string(1, expected), "'", hint));
  }

  // Does not decode escape sequences, which no valid key or type contains.
  const std::string& ReadString() {
    Expect('"');
    return ReadStringBody();
  }

  double ReadCell() {
    const bool quoted = TryConsume('"');
    const std::string& text = quoted ? ReadStringBody() : ReadWhile([](char c) {
      return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '+';
    });
    if (!quoted && text == "null") return std::numeric_limits<double>::quiet_NaN();
    double value = 0;
    const char* last = text.data() + text.size();
    const auto [end, error] = absl::from_chars(text.data() + text.starts_with('+'), last, value);
    // Only NaN and the infinities are strings.
    if (end != last || error == std::errc::invalid_argument || quoted == std::isfinite(value) ||
        (error != std::errc() && std::fabs(value) > 1)) {
      ThrowSyntaxError(R"(expected a number, "inf", "-inf" or "nan")");
    }
    return value;
  }

  [[noreturn]] void ThrowSyntaxError(const std::string& message) {
    if (AtEnd()) ThrowInvalidInput("the file is truncated: {}", message);
    ThrowInvalidInput("at byte {}: {}", fetched_bytes_ - rest_.size(), message);
  }

 private:
  // Fetches the next chunk if `rest_` is empty. Returns false at the end of the input.
  bool FillBuffer() {
    if (rest_.empty()) fetched_bytes_ += (rest_ = source_()).size();
    return !rest_.empty();
  }

  bool TryConsumeByte(char expected) {
    if (!FillBuffer() || rest_[0] != expected) return false;
    rest_.remove_prefix(1);
    return true;
  }

  template <typename Predicate>
  const std::string& ReadWhile(Predicate predicate) {
    constexpr size_t kMaxTokenLength = 4096;
    token_.clear();
    while (FillBuffer()) {
      const size_t length = std::ranges::find_if_not(rest_, predicate) - rest_.begin();
      if (token_.size() + length > kMaxTokenLength) {
        ThrowSyntaxError(absl::StrCat("a number or a string exceeds ", kMaxTokenLength, " bytes"));
      }
      token_.append(rest_.substr(0, length));
      rest_.remove_prefix(length);
      if (!rest_.empty()) break;
    }
    return token_;
  }

  const std::string& ReadStringBody() {
    ReadWhile([](char c) { return c != '"'; });
    Expect('"');
    return token_;
  }

  const ByteSource& source_;
  std::string_view rest_;
  size_t fetched_bytes_ = 0;
  std::string token_;
};

Array ReadValues(Scanner& scanner, const TensorType& type) {
  const std::string hint = "; the values must be nested as in " + ToString(type);
  return Array::Build(type.cell(), type.shape(), [&](void* cells) {
    BracketTracker brackets(type.shape());
    int64_t index = 0;
    do {
      if (index > 0) scanner.Expect(',', hint.c_str());
      for (size_t i = brackets.bracket_count(); i > 0; --i) scanner.Expect('[', hint.c_str());
      const double value = scanner.ReadCell();
      StoreCells(type.cell(), {&value, 1}, cells, index++, 1);
      for (size_t i = brackets.Advance(); i > 0; --i) scanner.Expect(']', hint.c_str());
    } while (!brackets.at_boundary());
  });
}

}  // namespace

void WriteJson(const Tensor& tensor, const ByteSink& sink) {
  std::string text = absl::StrCat(R"({"type":")", ToString(tensor.type), R"(","values":)");
  BracketTracker brackets(tensor.type.shape());
  DigitBuffer digits{};
  ForEachBlock(tensor.cells, [&](std::span<const double> values) {
    for (const double value : values) {
      if (brackets.bracket_count() > 0) text.append(brackets.bracket_count(), '[');
      text += FormatCell(value, tensor.type.cell(), digits);
      if (brackets.Advance() > 0) text.append(brackets.bracket_count(), ']');
      text += brackets.at_boundary() ? '}' : ',';
    }
    if (brackets.at_boundary()) text += '\n';
    sink(text);
    text.clear();
  });
}

Array ReadJson(const ByteSource& source, const TensorType& type) {
  Scanner scanner(source);
  scanner.SkipByteOrderMark();
  scanner.Expect('{', R"(; a constant file is {"type": ..., "values": [...]})");
  std::optional<Array> cells;
  do {
    const std::string key = scanner.ReadString();
    scanner.Expect(':');
    if (key == "values" && !cells) {
      cells = ReadValues(scanner, type);
    } else if (key != "type") {
      scanner.ThrowSyntaxError(
          absl::StrCat(R"(expected the key "type" or one key "values", got )", Quoted(key)));
    } else if (const TensorType actual = TensorType::Parse(scanner.ReadString()); actual != type) {
      ThrowInvalidInput("expected the type {}, got {}", ToString(type), ToString(actual));
    }
  } while (scanner.TryConsume(','));
  scanner.Expect('}');
  if (!scanner.AtEnd()) scanner.ThrowSyntaxError("expected the end of the file");
  if (!cells) ThrowInvalidInput(R"(the required key "values" is missing)");
  return *cells;
}

}  // namespace oi
