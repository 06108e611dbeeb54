// TfIdfVectorizer. Each n-gram of the pool is compared with each window of tokens, which the engine
// does by a hash join.
#include <algorithm>

#include "base/strings.h"
#include "operations/lowering.h"
#include "operations/ml/common.h"
#include "operations/operator_groups/strings.h"

namespace oi::ops {
namespace {

using enum ElementType;

// Counts the occurrences of `grams`, [gram, n], in `tokens`, [..., token]. An occurrence may skip a
// constant number of tokens, at most `max_skip_count`, between its items. Returns [..., gram].
Value CountOccurrences(const Value& tokens, const Value& grams, int64_t max_skip_count) {
  const int64_t gap_count = grams.size(1) - 1;
  Value count = tokens.MakeScalar(0).WithType(kFloat);
  for (int64_t skip_count = 0; skip_count <= (gap_count == 0 ? 0 : max_skip_count); ++skip_count) {
    const int64_t stride = skip_count + 1;
    const Size window_count = MaxSize(tokens.size(-1) - gap_count * stride, 0);
    if (AreIdentical(window_count, 0)) break;
    Value matches = count.MakeScalar(1).WithType(kBool);
    for (int64_t item = 0; item <= gap_count; ++item) {
      ConsumeUnrollBudget(tokens.context(), 1);
      matches = matches && Unsqueeze(Slice(tokens, -1, item * stride, window_count), -1) ==
                               SliceAt(grams, 1, item);
    }
    const Value occurrences = Squeeze(Sum(Convert(matches, kFloat), -2), -2);
    count = skip_count == 0 ? occurrences : count + occurrences;
  }
  return count;
}

struct NgramOptions {
  int64_t min_length = 1;
  int64_t max_length = 1;
  int64_t max_skip_count = 0;
  IntList bounds;  // The n-grams of length n are the pool's items [bounds[n - 1], bounds[n]).
};

NgramOptions ReadNgramOptions(Node& node, int64_t pool_size) {
  const int64_t min_length = node.Int("min_gram_length");
  const int64_t max_length = node.Int("max_gram_length");
  const int64_t max_skip_count = node.Int("max_skip_count");
  if (min_length < 1 || max_length < min_length || max_skip_count < 0) {
    ThrowInvalidInput(
        "expected 1 <= min_gram_length <= max_gram_length and max_skip_count >= 0, got {}, {} and "
        "{}",
        min_length, max_length, max_skip_count);
  }
  IntList bounds = node.Ints("ngram_counts");
  bounds.push_back(pool_size);
  if (bounds[0] != 0 || !std::ranges::is_sorted(bounds)) {
    ThrowInvalidInput(
        "attribute \"ngram_counts\" must be non-decreasing from 0 to at most the pool size {}",
        pool_size);
  }
  return {min_length, max_length, max_skip_count, bounds};
}

// Like CountPoolNgrams, for the result of a Tokenizer.
Value CountTokenizedNgrams(Node& node, const Datum& tokens) {
  const std::vector<std::string>& pool = node.Strings("pool_strings");
  const auto [min_length, max_length, max_skip_count, bounds] =
      ReadNgramOptions(node, std::ssize(pool));
  if (std::ranges::contains(pool, tokens.labels[0])) {
    ThrowUnsupported(
        "the pool contains the Tokenizer's pad_value {}, whose count depends on the other "
        "documents; use another pad_value",
        Quoted(tokens.labels[0]));
  }
  const auto matcher = std::make_shared<NgramMatcher>(max_skip_count);
  int64_t gram_count = 0;
  for (int64_t n = 1; n < std::ssize(bounds); ++n) {
    if ((bounds[n] - bounds[n - 1]) % n != 0) {
      ThrowInvalidInput("the pool has {} items for the n-grams of length {}",
                        bounds[n] - bounds[n - 1], n);
    }
    for (int64_t first = bounds[n - 1]; first < bounds[n]; first += n, ++gram_count) {
      if (n < min_length || n > max_length) continue;
      matcher->AddNgram(std::span(pool).subspan(first, n), gram_count);
    }
  }
  if (gram_count == 0) ThrowInvalidInput("attribute \"pool_strings\" must not be empty");
  return CountTokenNgrams(tokens, matcher, gram_count);
}

// Returns the count of each n-gram, in pool order: unigrams, then bigrams, and so on.
Value CountPoolNgrams(Node& node, const Value& input) {
  if (input.rank() != 1) input.ExpectRank(2, "an input that is not of rank 1");
  const Value tokens = IsInteger(input.type()) ? input.WithType(kInt64) : input;
  const Value pool = ReadRequiredList(node, {.ints = "pool_int64s", .strings = "pool_strings"})
                         .ToValue(node.context());
  const auto [min_length, max_length, max_skip_count, bounds] = ReadNgramOptions(node, pool.size());
  std::vector<Value> counts;
  for (int64_t n = 1; n < std::ssize(bounds); ++n) {
    ConsumeUnrollBudget(node.context(), 1);
    const int64_t token_count = bounds[n] - bounds[n - 1];
    const Value grams = Reshape(Slice(pool, 0, bounds[n - 1], token_count), {token_count / n, n});
    SizeList shape = tokens.shape();
    shape.back() = grams.size(0);
    const bool is_counted = n >= min_length && n <= max_length;
    counts.push_back(Broadcast(is_counted ? CountOccurrences(tokens, grams, max_skip_count)
                                          : tokens.MakeScalar(0).WithType(kFloat),
                               shape));
  }
  return Concat(counts, -1);
}

// The specification indexes the weights by pool position, and runtimes by output column. Throws
// unless both interpretations are equivalent.
Value ReadWeights(Node& node, const IntList& columns) {
  const Value weights = ReadFloatTensor(node, "weights", {std::ssize(columns)});
  const std::vector<float>& weight_list = node.Floats("weights");
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i] >= weights.size() || weight_list[columns[i]] != weight_list[i]) {
      ThrowUnsupported(
          "the specification and runtimes disagree on the order of the weights; use mode TF, and "
          "apply the weights in a separate Mul node");
    }
  }
  return weights;
}

// Moves element i of each row to column `columns[i]`. The other columns are 0.
Value ScatterToColumns(const Value& rows, const IntList& columns) {
  const int64_t last = std::ranges::max(columns);
  const int64_t zero_index = std::ssize(columns);
  IntList sources =
      Broadcast(rows.MakeIntVector({zero_index}), {CountCells({last}) + 1}).KnownInts();
  for (int64_t i = 0; i < zero_index; ++i) {
    if (sources[columns[i]] != zero_index)
      ThrowUnsupported("attribute \"ngram_indexes\" contains the duplicate column {}", columns[i]);
    sources[columns[i]] = i;
  }
  return Take(Pad(rows, -1, 0, 1, 0), rows.MakeIntVector(sources), -1);
}

Value TfIdfVectorizer(Node& node) {
  const bool has_tokens = node.input_count() == 1 && node.PeekInput(0).kind == Datum::Kind::kTokens;
  Value counts = has_tokens ? CountTokenizedNgrams(node, node.AllInputs()[0])
                            : CountPoolNgrams(node, node.Input(0));
  const IntList& columns = node.Ints("ngram_indexes");
  ExpectAttributeLength("ngram_indexes", std::ssize(columns), counts.size(-1));
  if (std::ranges::min(columns) < 0) {
    ThrowInvalidInput("attribute \"ngram_indexes\" must not be negative, got {}",
                      std::ranges::min(columns));
  }

  const std::string mode = node.RequiredChoice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = Minimum(counts, 1);
  if (!node.Floats("weights").empty() && mode != "TF") counts = counts * ReadWeights(node, columns);
  return ScatterToColumns(counts, columns);
}

constexpr Operator kNgramOperators[] = {{"TfIdfVectorizer", 9, TfIdfVectorizer}};

}  // namespace

OperatorList GetNgramOperators() { return kNgramOperators; }

}  // namespace oi::ops
