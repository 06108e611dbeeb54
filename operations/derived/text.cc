#include "operations/derived/text.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/strings.h"

namespace oi::ops {
namespace {

bool IsContinuationByte(char byte) { return (static_cast<uint8_t>(byte) & 0xc0) == 0x80; }

size_t GetCharacterBytes(char first_byte) {
  return std::max(std::countl_one(static_cast<uint8_t>(first_byte)), 1);
}

char32_t DecodeCharacter(std::string_view bytes) {
  const auto first = static_cast<uint8_t>(bytes[0]);
  char32_t character = bytes.size() == 1 ? first : first & (0x7fU >> bytes.size());
  for (const char byte : bytes.substr(1)) character = character << 6 | (byte & 0x3fU);
  return character;
}

size_t CountEncodedBytes(char32_t character) {
  return character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
}

void AppendCharacter(char32_t character, std::string& text) {
  size_t remaining = CountEncodedBytes(character) - 1;
  const uint32_t prefix = remaining == 0 ? 0 : 0xff80U >> remaining;
  text += static_cast<char>(prefix | character >> (6 * remaining));
  while (remaining-- > 0) text += static_cast<char>(0x80 | (character >> (6 * remaining) & 0x3f));
}

template <typename Visitor>
void ForEachToken(std::string_view tokens, Visitor visit) {
  while (!tokens.empty()) {
    const size_t end = tokens.find(kTokenTerminator);
    visit(tokens.substr(0, end));
    tokens.remove_prefix(end + 1);
  }
}

std::locale LoadCaseLocale(const std::string& name) {
  if (name == "C" || name == "POSIX") return std::locale::classic();
  // These languages have a dotless i. All other locales share Unicode's simple case mapping.
  constexpr auto kTurkicLanguages =
      std::to_array<std::string_view>({"az", "crh", "ku", "tr", "tt"});
  if (name.empty() ||
      std::ranges::contains(kTurkicLanguages, name.substr(0, name.find_first_of("_-.")))) {
    ThrowUnsupported("the locale {} is not supported; export the model with \"en_US.UTF-8\"",
                     Quoted(name));
  }
  try {
    return std::locale("C.UTF-8");
  } catch (const std::runtime_error&) {
    ThrowUnsupported("the locale {} requires the system's locale C.UTF-8; install it",
                     Quoted(name));
  }
}

}  // namespace

bool IsValidUtf8(std::string_view text) {
  for (size_t offset = 0, length = 1; offset < text.size(); offset += length) {
    length = GetCharacterBytes(text[offset]);
    if (static_cast<uint8_t>(text[offset]) < 0x80) continue;
    const std::string_view bytes = text.substr(offset, length);
    if (length < 2 || length > 4 || bytes.size() < length ||
        !std::ranges::all_of(bytes.substr(1), IsContinuationByte)) {
      return false;
    }
    const char32_t character = DecodeCharacter(bytes);
    const bool is_surrogate = character >= 0xd800 && character <= 0xdfff;
    if (CountEncodedBytes(character) != length || is_surrogate || character > 0x10ffff)
      return false;
  }
  return true;
}

uint32_t ComputeMurmurHash3(std::string_view bytes, uint32_t seed) {
  uint32_t hash = seed;
  for (size_t offset = 0; offset < bytes.size(); offset += 4) {
    const size_t length = std::min<size_t>(4, bytes.size() - offset);
    uint32_t block = 0;
    std::memcpy(&block, bytes.data() + offset, length);
    hash ^= std::rotl(block * 0xcc9e2d51U, 15) * 0x1b873593U;
    if (length == 4) hash = std::rotl(hash, 13) * 5 + 0xe6546b64U;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85ebca6bU;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
  return hash ^ hash >> 16;
}

CaseConverter::CaseConverter(const std::string& locale, bool to_upper)
    : locale_(LoadCaseLocale(locale)), to_upper_(to_upper) {}

void CaseConverter::Convert(std::string_view text, std::string& result) const {
  const auto& facet = std::use_facet<std::ctype<wchar_t>>(locale_);
  result.clear();
  for (size_t offset = 0, length = 0; offset < text.size(); offset += length) {
    length = GetCharacterBytes(text[offset]);
    const auto character = static_cast<wchar_t>(DecodeCharacter(text.substr(offset, length)));
    AppendCharacter(
        static_cast<char32_t>(to_upper_ ? facet.toupper(character) : facet.tolower(character)),
        result);
  }
}

TextTokenizer::TextTokenizer(std::span<const std::string> patterns, bool are_separators,
                             int64_t min_length)
    : are_separators_(are_separators), min_length_(min_length) {
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(true);
  for (const std::string& pattern : patterns) {
    const RE2& compiled = *patterns_.emplace_back(std::make_shared<const RE2>(pattern, options));
    if (!compiled.ok()) {
      ThrowInvalidInput("invalid regular expression {}: {}", Quoted(pattern),
                        Printable(compiled.error()));
    }
    if (pattern.contains("\\C")) {
      ThrowUnsupported("the regular expression {} can split a character; remove \\C from it",
                       Quoted(pattern));
    }
  }
}

bool TextTokenizer::AppendToken(std::string_view token, std::string& tokens) const {
  if (std::ssize(token) - std::ranges::count_if(token, IsContinuationByte) < min_length_) {
    return false;
  }
  tokens.append(token).push_back(kTokenTerminator);
  return true;
}

void TextTokenizer::AppendPieces(const RE2& pattern, std::string_view text,
                                 std::string& tokens) const {
  const re2::StringPiece subject(text.data(), text.size());
  re2::StringPiece match;
  size_t start = 0;
  while (start < text.size() &&
         pattern.Match(subject, start, text.size(), RE2::UNANCHORED, &match, 1)) {
    const size_t match_start = match.data() - text.data();
    bool skips_match = !match.empty();
    if (are_separators_) {
      AppendToken(text.substr(start, match_start - start), tokens);
    } else {
      skips_match = AppendToken(text.substr(match_start, match.size()), tokens);
    }
    if (match_start == text.size()) return;
    start = match_start + (skips_match ? match.size() : GetCharacterBytes(text[match_start]));
  }
  if (are_separators_) AppendToken(text.substr(start), tokens);
}

void TextTokenizer::Tokenize(std::string_view text, std::string& tokens) const {
  tokens.clear();
  if (patterns_.empty()) {
    for (size_t offset = 0; offset < text.size(); offset += GetCharacterBytes(text[offset])) {
      AppendToken(text.substr(offset, GetCharacterBytes(text[offset])), tokens);
    }
    return;
  }
  AppendPieces(*patterns_[0], text, tokens);
  thread_local std::string pieces;
  for (const auto& pattern : std::span(patterns_).subspan(1)) {
    pieces = tokens;
    tokens.clear();
    ForEachToken(pieces, [&](std::string_view piece) { AppendPieces(*pattern, piece, tokens); });
  }
}

void NgramMatcher::AddNgram(std::span<const std::string> gram, int64_t index) {
  int node = 0;
  for (const std::string& token : gram) {
    const int id = token_ids_.try_emplace(token, static_cast<int>(token_ids_.size())).first->second;
    node = children_.try_emplace({node, id}, static_cast<int>(indexes_.size())).first->second;
    if (node == std::ssize(indexes_)) indexes_.push_back(-1);
  }
  if (std::exchange(indexes_[node], index) >= 0) {
    ThrowInvalidInput("the pool contains the duplicate n-gram {}",
                      Quoted(absl::StrJoin(gram, " ")));
  }
  max_length_ = std::max(max_length_, gram.size());
}

void NgramMatcher::FindNgrams(std::string_view tokens, int64_t offset,
                              std::vector<int64_t>& occurrences) const {
  thread_local std::vector<int> ids;
  ids.clear();
  ForEachToken(tokens, [&](std::string_view token) {
    const auto found = token_ids_.find(absl::string_view(token.data(), token.size()));
    ids.push_back(found == token_ids_.end() ? -1 : found->second);
  });
  const size_t max_stride = max_length_ < 2 ? 1 : std::min(max_skip_count_, std::ssize(ids)) + 1;
  for (size_t stride = 1; stride <= max_stride; ++stride) {
    for (size_t start = 0; start < ids.size(); ++start) {
      int node = 0;
      for (size_t i = start; i < ids.size() && ids[i] >= 0; i += stride) {
        const auto child = children_.find(std::pair(node, ids[i]));
        if (child == children_.end()) break;
        node = child->second;
        // A unigram is the same for every stride, and counts once.
        if (indexes_[node] >= 0 && (stride == 1 || i > start)) {
          occurrences.push_back(offset + indexes_[node]);
        }
      }
    }
  }
}

}  // namespace oi::ops
