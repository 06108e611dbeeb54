// Text processing for the host steps of the string operators.
#pragma once

#include <cstdint>
#include <locale>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace re2 {
class RE2;
}

namespace oi::ops {

bool IsValidUtf8(std::string_view text);

// MurmurHash3_x86_32.
uint32_t ComputeMurmurHash3(std::string_view bytes, uint32_t seed);

// Maps each character to one character, as the C library does.
class CaseConverter {
 public:
  // The locales "C" and "POSIX" convert only ASCII. Throws if `locale` is not supported.
  CaseConverter(const std::string& locale, bool to_upper);

  // `text` must be valid UTF-8.
  void Convert(std::string_view text, std::string& result) const;

 private:
  std::locale locale_;
  bool to_upper_;
};

// A token list is one string, in which this byte follows each token. UTF-8 does not contain it.
inline constexpr char kTokenTerminator = '\xff';

class TextTokenizer {
 public:
  // A token is a match of the one pattern, or with `are_separators` the text between the matches of
  // each pattern in turn. Without patterns, it is one character. Throws if a pattern is invalid.
  TextTokenizer(std::span<const std::string> patterns, bool are_separators, int64_t min_length);

  // Replaces `tokens` by the token list of `text`, which must be valid UTF-8.
  void Tokenize(std::string_view text, std::string& tokens) const;

 private:
  // Appends `token` if it has at least `min_length_` characters, and returns whether it has.
  bool AppendToken(std::string_view token, std::string& tokens) const;
  void AppendPieces(const re2::RE2& pattern, std::string_view text, std::string& tokens) const;

  std::vector<std::shared_ptr<const re2::RE2>> patterns_;
  bool are_separators_;
  int64_t min_length_;
};

// Finds the n-grams of a vocabulary in token lists, with a trie.
class NgramMatcher {
 public:
  explicit NgramMatcher(int64_t max_skip_count) : max_skip_count_(max_skip_count) {}

  // Throws if `gram` is a duplicate.
  void AddNgram(std::span<const std::string> gram, int64_t index);

  // Appends `offset + index` to `occurrences` for each occurrence of an n-gram in `tokens`.
  void FindNgrams(std::string_view tokens, int64_t offset, std::vector<int64_t>& occurrences) const;

 private:
  int64_t max_skip_count_;
  size_t max_length_ = 0;
  absl::flat_hash_map<std::string, int> token_ids_;
  absl::flat_hash_map<std::pair<int, int>, int> children_;  // By trie node and token id.
  std::vector<int64_t> indexes_ = {-1};  // By trie node: the index of its n-gram, or -1.
};

}  // namespace oi::ops
