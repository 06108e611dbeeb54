// Operators that read the characters of a string. Each becomes a derived input, so they run only
// in the engine.
#include "operations/operator_groups/strings.h"

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "operations/derived/derived_inputs.h"
#include "operations/lowering.h"

namespace oi::ops {
namespace {

using enum ElementType;

HostOperand RequireHostOperand(const Value& x) {
  DerivedInputs* derived = x.context().derived_inputs();
  if (derived == nullptr) {
    ThrowUnsupported(
        "a ranking expression represents a string only by its hash, and an integer as a double; "
        "score the model with the engine, or run this step before ranking and provide its result "
        "as an input");
  }
  std::optional<HostOperand> operand = derived->FindOperand(x);
  if (!operand) {
    ThrowUnsupported(
        "the operand must consist of elements of the model's inputs, either all of the query or "
        "all of the document; run this step outside the model");
  }
  return *std::move(operand);
}

// Returns the result of `convert(text, result)` for each element of `x`, which must be valid UTF-8.
template <typename Converter>
Value TransformStrings(const Value& x, const Converter& convert) {
  const HostOperand operand = RequireHostOperand(x.ExpectType(kString, "the input"));
  const auto run = [slots = operand.BroadcastSlots(x.storage().shape()), convert](
                       InputTransform::PortReader, HostFrame& frame, int64_t result_slot) {
    for (const int64_t slot : slots) {
      const bool is_valid = IsValidUtf8(frame.strings[slot]);
      frame.has_invalid_utf8 |= !is_valid;
      convert(is_valid ? frame.strings[slot] : std::string_view(""), frame.strings[result_slot++]);
    }
  };
  return x.context().derived_inputs()->AddInput({kString, operand.steps, run}, x.layout(),
                                                operand.stage, InferRange(kString));
}

Value StringNormalizer(Node& node) {
  const Value& x = node.Input(0);
  const std::string action = node.Choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  if (action == "NONE" && node.Strings("stopwords").empty()) {
    node.Ignore({"locale", "is_case_sensitive"});
    return x.ExpectType(kString, "the input");
  }
  const std::string locale = node.String("locale", "en_US.UTF-8");
  const CaseConverter converter(locale, action == "UPPER");
  const CaseConverter folder(locale, /*to_upper=*/false);
  const bool is_case_sensitive = node.Flag("is_case_sensitive");
  auto stopwords = std::make_shared<absl::flat_hash_set<std::string>>();
  for (const std::string& word : node.Strings("stopwords")) {
    if (!IsValidUtf8(word)) ThrowInvalidInput("attribute \"stopwords\" is not valid UTF-8");
    std::string folded = word;
    if (!is_case_sensitive) folder.Convert(word, folded);
    stopwords->insert(std::move(folded));
  }
  // If all strings are removed, the result is one empty string.
  if (!stopwords->empty() && x.storage().size() != 1) {
    ThrowUnsupported(
        "removing stop words from {} strings gives a size that depends on the data; provide one "
        "string for each document",
        x.storage().size());
  }
  return TransformStrings(
      x, [=, changes_case = action != "NONE"](std::string_view text, std::string& result) {
        if (!stopwords->empty()) {
          result = text;
          if (!is_case_sensitive) folder.Convert(text, result);
          if (stopwords->contains(result)) text = "";
        }
        if (changes_case) return converter.Convert(text, result);
        result = text;
      });
}

DatumList Tokenizer(Node& node) {
  const Value& x = node.Input(0);
  if (x.rank() != 1) x.ExpectRank(2, "an input that is not of rank 1");
  if (node.Flag("mark")) {
    ThrowUnsupported("the marks of an empty text depend on the other documents; set mark to 0");
  }
  const int64_t min_length = node.Int("mincharnum");
  if (min_length < 1) {
    ThrowInvalidInput("attribute \"mincharnum\" must be positive, got {}", min_length);
  }
  std::vector<std::string> patterns = node.Strings("separators");
  const bool are_separators = !patterns.empty();
  if (!are_separators) patterns = {node.String("tokenexp")};
  if (patterns.size() == 1 && patterns[0] == (are_separators ? "" : ".")) patterns.clear();
  const TextTokenizer tokenizer(patterns, are_separators, min_length);
  Datum tokens = Unsqueeze(
      TransformStrings(x, [tokenizer](std::string_view text,
                                      std::string& result) { tokenizer.Tokenize(text, result); }),
      -1);
  tokens.kind = Datum::Kind::kTokens;
  tokens.labels = {node.String("pad_value")};
  return {tokens};
}

Value MurmurHash3(Node& node) {
  const Value& x = node.Input(0);
  const bool is_string = x.type() == kString;
  if (!is_string && !(IsInteger(x.type()) && GetElementBytes(x.type()) >= 4)) {
    ThrowUnsupported("hashing {} is not supported; hash a string, or an integer of 32 or 64 bits",
                     ToString(x.type()));
  }
  const HostOperand operand = RequireHostOperand(x);
  const ElementType type = node.StrictFlag("positive", true) ? kUint32 : kInt32;
  const auto run = [=, slots = operand.BroadcastSlots(x.storage().shape()),
                    seed = static_cast<uint32_t>(node.Int("seed", 0)),
                    width = GetElementBytes(x.type())](InputTransform::PortReader, HostFrame& frame,
                                                       int64_t result_slot) {
    for (const int64_t slot : slots) {
      const uint32_t hash = ComputeMurmurHash3(
          is_string ? frame.strings[slot]
                    : std::string_view(reinterpret_cast<const char*>(&frame.integers[slot]), width),
          seed);
      frame.integers[result_slot++] = type == kInt32 ? int64_t{static_cast<int32_t>(hash)} : hash;
    }
  };
  return x.context().derived_inputs()->AddInput({type, operand.steps, run}, x.layout(),
                                                operand.stage, InferRange(type));
}

constexpr Operator kStringOperators[] = {{"StringNormalizer", 10, StringNormalizer}};
constexpr Operator kMicrosoftStringOperators[] = {
    {"MurmurHash3", 1, MurmurHash3},
    {"Tokenizer", 1, Tokenizer},
};

}  // namespace

Value CountTokenNgrams(const Datum& tokens, std::shared_ptr<const NgramMatcher> matcher,
                       int64_t gram_count) {
  const Value& rows = tokens.values[0].ExpectRank(2, "the tokens");
  const HostOperand operand = RequireHostOperand(rows);
  const auto run = [slots = operand.BroadcastSlots(rows.storage().shape()),
                    matcher = std::move(matcher),
                    gram_count](InputTransform::PortReader, HostFrame& frame, int64_t) {
    for (int64_t row = 0; row < std::ssize(slots); ++row) {
      matcher->FindNgrams(frame.strings[slots[row]], row * gram_count, frame.occurrences);
    }
  };
  return rows.context().derived_inputs()->AddInput(
      {.type = kFloat, .dependencies = operand.steps, .run = run, .is_histogram = true},
      {rows.axis_layout(0), AxisLayout(gram_count)}, operand.stage, {0, 0x1p32, true, false});
}

OperatorList GetStringOperators() { return kStringOperators; }
OperatorList GetMicrosoftStringOperators() { return kMicrosoftStringOperators; }

}  // namespace oi::ops
