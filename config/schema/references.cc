#include "config/schema/references.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"

namespace oi::schema {
namespace {

class ReferenceFinder {
 public:
  explicit ReferenceFinder(const SourceRange& source) : source_(source), text_(source.text()) {}

  std::vector<Reference> FindAll() && {
    while (position_ < text_.size()) {
      const char next = text_[position_];
      if (absl::ascii_isalpha(next) || next == '_') {
        ReadName();
      } else if (absl::ascii_isdigit(next)) {
        position_ = FindNameEnd(position_, /*allows_dots=*/true);
      } else if (next == '#') {
        position_ = std::min(text_.find_first_of("\r\n", position_), text_.size());
      } else if (next == '"' || next == '\'') {
        SkipString(next);
      } else {
        ReadPunctuation(next);
      }
    }
    return std::move(references_);
  }

 private:
  struct OpenBracket {
    std::optional<size_t> call;  // The index of the reference whose arguments it encloses.
    size_t argument_begin = 0;
  };

  size_t FindNameEnd(size_t offset, bool allows_dots) const {
    const std::string_view others = allows_dots ? "_@$." : "_@$";
    while (offset < text_.size() &&
           (absl::ascii_isalnum(text_[offset]) || others.contains(text_[offset]))) {
      ++offset;
    }
    return offset;
  }

  void SkipString(char quote) {
    for (++position_; position_ < text_.size() && text_[position_] != quote; ++position_) {
      if (text_[position_] == '\\') ++position_;
    }
    ++position_;
  }

  void ReadName() {
    const size_t begin = position_;
    position_ = FindNameEnd(begin, /*allows_dots=*/false);
    references_.push_back({.name = std::string(text_.substr(begin, position_ - begin)),
                           .range = source_.Slice(begin, position_),
                           .depth = depth_});
    const size_t next = text_.find_first_not_of(" \t\r\n", position_);
    if (next == std::string_view::npos || text_[next] != '(') return ReadOutput(references_.back());
    position_ = next + 1;
    open_brackets_.push_back({references_.size() - 1, position_});
    ++depth_;
  }

  void ReadOutput(Reference& reference) {
    if (text_.substr(position_).starts_with('.')) {
      const size_t begin = position_ + 1;
      position_ = FindNameEnd(begin, /*allows_dots=*/true);
      reference.output = text_.substr(begin, position_ - begin);
    }
    reference.range.end = source_.begin + position_;
  }

  void ReadPunctuation(char token) {
    const size_t offset = position_++;
    if (std::string_view("([{").contains(token)) open_brackets_.emplace_back();
    if (open_brackets_.empty() || !std::string_view(",)]}").contains(token)) return;
    OpenBracket& bracket = open_brackets_.back();
    if (bracket.call) {
      Reference& call = references_[*bracket.call];
      const SourceRange argument = source_.Slice(bracket.argument_begin, offset).TrimWhitespace();
      if (!argument.empty()) call.arguments.push_back(argument);
      bracket.argument_begin = position_;
      if (token != ',') {
        ReadOutput(call);
        --depth_;
      }
    }
    if (token != ',') open_brackets_.pop_back();
  }

  const SourceRange& source_;
  std::string_view text_;
  size_t position_ = 0;
  int depth_ = 0;
  std::vector<OpenBracket> open_brackets_;
  std::vector<Reference> references_;
};

}  // namespace

std::vector<Reference> FindReferences(const SourceRange& text) {
  return ReferenceFinder(text).FindAll();
}

bool IsModelReference(const Reference& reference) {
  const std::string& name = reference.name;
  return !reference.arguments.empty() &&
         (name == "onnx" || name == "onnxModel" || name == "onnx_vespa");
}

}  // namespace oi::schema
