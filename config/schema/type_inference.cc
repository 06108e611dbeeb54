#include "config/schema/type_inference.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "absl/strings/ascii.h"
#include "expression/features.h"

namespace oi::schema {
namespace {

using MaybeType = std::optional<FeatureType>;
using Arguments = std::vector<std::string_view>;
using Variables = std::map<std::string, InferredFeature, std::less<>>;

// Deeper or longer expressions have an unknown type, which bounds the stack and the time.
constexpr int kMaxInferenceDepth = 64;
constexpr size_t kMaxInferenceBytes = size_t{1} << 24;

bool Matches(std::string_view text, const RE2& pattern) {
  return RE2::FullMatch({text.data(), text.size()}, pattern);
}

// Consumes a match of `pattern` from the start of `text`, and returns it.
std::string_view ConsumeMatch(std::string_view& text, const RE2& pattern) {
  re2::StringPiece remaining(text.data(), text.size());
  if (!RE2::Consume(&remaining, pattern)) return {};
  const std::string_view match = text.substr(0, text.size() - remaining.size());
  text.remove_prefix(match.size());
  return match;
}

std::string_view TrimSpaces(std::string_view text) {
  while (!text.empty() && absl::ascii_isspace(text.front())) text.remove_prefix(1);
  while (!text.empty() && absl::ascii_isspace(text.back())) text.remove_suffix(1);
  return text;
}

// Removes comments and the contents of strings, so that all remaining punctuation is syntax.
std::string StripCommentsAndStrings(std::string_view text) {
  static const RE2 kIgnored(R"(#[^\r\n]*|(")(?:\\.|[^"\\])*"|(')(?:\\.|[^'\\])*')", RE2::Latin1);
  std::string stripped(text);
  RE2::GlobalReplace(&stripped, kIgnored, R"(\1\2)");
  return stripped;
}

// Consumes the brackets at the start of `text`, and returns their comma-separated contents.
Arguments ConsumeArguments(std::string_view& text) {
  Arguments arguments;
  size_t begin = 1;
  size_t end = 0;
  for (int64_t depth = 0; end < text.size(); ++end) {
    if (std::string_view("([{").contains(text[end])) ++depth;
    if (std::string_view(")]}").contains(text[end])) --depth;
    if (depth > 1 || (depth == 1 && text[end] != ',')) continue;
    const std::string_view argument = TrimSpaces(text.substr(begin, end - begin));
    if (!argument.empty()) arguments.push_back(argument);
    begin = end + 1;
    if (depth == 0) break;
  }
  if (end == text.size()) arguments.clear();  // The bracket is not closed.
  text = TrimSpaces(text.substr(std::min(end + 1, text.size())));
  return arguments;
}

MaybeType JoinTypes(const MaybeType& a, const MaybeType& b) {
  if (!a || !b) return std::nullopt;
  std::vector<Dimension> dimensions = a->dimensions;
  for (const Dimension& dimension : b->dimensions) {
    const Dimension* shared = a->Find(dimension.name);
    if (shared == nullptr) dimensions.push_back(dimension);
    if (shared != nullptr && *shared != dimension) return std::nullopt;
  }
  const CellType cell = a->is_scalar()   ? b->cell
                        : b->is_scalar() ? a->cell
                                         : PromoteCellTypes(a->cell, b->cell);
  return FeatureType::Make(DecayCellType(cell), std::move(dimensions));
}

MaybeType RemoveDimensions(MaybeType type, std::span<const std::string_view> names) {
  if (!type) return type;
  const size_t removed_count = std::erase_if(
      type->dimensions, [&](const Dimension& d) { return std::ranges::contains(names, d.name); });
  if (removed_count != names.size()) return std::nullopt;
  return FeatureType::Make(type->cell, std::move(type->dimensions));
}

MaybeType ReduceType(const MaybeType& type, std::span<const std::string_view> names) {
  return names.empty() ? FeatureType() : RemoveDimensions(JoinTypes(type, type), names);
}

// `from` and `to` are names, or parenthesized lists of names.
MaybeType RenameDimensions(FeatureType type, std::string_view from, std::string_view to) {
  const auto split = [](std::string_view list) {
    return list.starts_with('(') ? ConsumeArguments(list) : Arguments{list};
  };
  const Arguments old_names = split(from);
  const Arguments new_names = split(to);
  if (old_names.size() != new_names.size()) return std::nullopt;
  for (Dimension& dimension : type.dimensions) {
    const auto found = std::ranges::find(old_names, dimension.name);
    if (found != old_names.end()) dimension.name = new_names[found - old_names.begin()];
  }
  return FeatureType::Parse(ToString(type));  // Sorts and validates the names.
}

MaybeType ConcatenateTypes(FeatureType a, FeatureType b, std::string_view name) {
  const CellType first_cell = a.is_scalar() ? b.cell : a.cell;
  const CellType cell = PromoteCellTypes(first_cell, b.is_scalar() ? first_cell : b.cell);
  Dimension concatenated{std::string(name), 0};
  for (FeatureType* operand : {&a, &b}) {
    const Dimension* dimension = operand->Find(name);
    const int64_t size = dimension == nullptr ? 1 : dimension->size;
    if (size < 1 || size > INT32_MAX) return std::nullopt;
    concatenated.size += size;
    std::erase_if(operand->dimensions, [&](const Dimension& d) { return d.name == name; });
  }
  MaybeType type = JoinTypes(a, b);
  if (!type) return type;
  type->dimensions.push_back(std::move(concatenated));
  return FeatureType::Parse(ToString(FeatureType{cell, std::move(type->dimensions)}));
}

MaybeType CastCells(const FeatureType& type, std::string_view cell_name) {
  const std::optional<CellType> cell = ParseCellType(cell_name);
  return cell ? MaybeType(FeatureType::Make(*cell, type.dimensions)) : std::nullopt;
}

// Each cell of the innermost indexed dimension becomes 8 cells.
MaybeType UnpackBits(FeatureType type, std::string_view cell_name) {
  const auto innermost = std::find_if(type.dimensions.rbegin(), type.dimensions.rend(),
                                      [](const Dimension& d) { return d.size > 0; });
  if (innermost == type.dimensions.rend() || innermost->size > INT32_MAX) return std::nullopt;
  innermost->size *= 8;
  return CastCells(type, cell_name);
}

// The type of the built-in function `name`. `a` and `b` are the types of its first and last
// operands, and `rest` contains the arguments that are not operands.
MaybeType ApplyBuiltIn(std::string_view name, const MaybeType& a, const MaybeType& b,
                       std::span<const std::string_view> rest) {
  static const RE2 kReduction("avg|count|max|median|min|prod|sum");
  static const RE2 kContraction("cosine_similarity|euclidean_distance|matmul");
  static const RE2 kUnknown("diag|map_subspaces|range|switch|xw_plus_b");
  if (name == "reduce") return rest.empty() ? std::nullopt : ReduceType(a, rest.subspan(1));
  if (Matches(name, kReduction)) return ReduceType(a, rest);
  if (!a || !b || Matches(name, kUnknown)) return std::nullopt;
  if (Matches(name, kContraction)) return ReduceType(JoinTypes(a, b), rest);
  if (name == "unpack_bits") return UnpackBits(*a, rest.empty() ? "float" : rest[0]);
  if (name == "filter_subspaces") return a;
  if (name == "rename" && rest.size() == 2) return RenameDimensions(*a, rest[0], rest[1]);
  if (name == "concat" && rest.size() == 1) return ConcatenateTypes(*a, *b, rest[0]);
  if (name == "cell_cast" && rest.size() == 1) return CastCells(*a, rest[0]);
  if (name == "expand" && rest.size() == 1) {
    return JoinTypes(a, FeatureType::Parse(std::string("tensor<float>(").append(rest[0]) + "[1])"));
  }
  return JoinTypes(a, b);
}

// `address` contains `dimension:label` entries, or one label for the only mapped dimension or, with
// `is_indexed`, the only indexed one.
MaybeType SliceType(const MaybeType& type, const Arguments& address, bool is_indexed) {
  static const RE2 kDimensionPrefix(R"(\w+\s*:)");
  if (!type) return type;
  Arguments names;
  for (std::string_view entry : address) {
    const std::string_view prefix = ConsumeMatch(entry, kDimensionPrefix);
    if (!prefix.empty()) names.push_back(TrimSpaces(prefix.substr(0, prefix.size() - 1)));
  }
  if (names.empty()) {
    for (const Dimension& dimension : type->dimensions) {
      if ((dimension.size != FeatureType::kMapped) == is_indexed) names.push_back(dimension.name);
    }
  }
  return names.size() == address.size() ? RemoveDimensions(type, names) : std::nullopt;
}

class TypeInferrer {
 public:
  explicit TypeInferrer(const ProfileScope& scope) : scope_(scope) {}

  // Every operator joins its operands, so precedence does not affect the type.
  InferredFeature InferExpression(std::string_view text, const Variables& variables) {
    static const RE2 kOperator(R"(([-+*/%^<>=!~&|]|in\b|\s)+)");
    // Exceeding the depth also ends the inference, so that a recursive function fails quickly.
    bytes_ += depth_ == kMaxInferenceDepth ? kMaxInferenceBytes : text.size();
    if (bytes_ >= kMaxInferenceBytes) return {};
    ++depth_;
    std::optional<InferredFeature> result;
    do {
      const bool has_operator = !TrimSpaces(ConsumeMatch(text, kOperator)).empty();
      if (result && !has_operator) {
        result.emplace();
        break;
      }
      const InferredFeature operand = InferOperand(text, variables);
      result = result ? InferredFeature{JoinTypes(result->type, operand.type),
                                        result->is_per_query && operand.is_per_query}
                      : operand;
    } while (!text.empty());
    --depth_;
    return *result;
  }

 private:
  bool AreAllPerQuery(const Arguments& expressions, const Variables& variables) {
    return std::ranges::all_of(expressions, [&](std::string_view expression) {
      return InferExpression(expression, variables).is_per_query;
    });
  }

  // Consumes a primary expression and its slices.
  InferredFeature InferOperand(std::string_view& text, const Variables& variables) {
    InferredFeature result = InferPrimary(text, variables);
    for (text = TrimSpaces(text); text.starts_with('{') || text.starts_with('[');) {
      const bool is_indexed = text.starts_with('[');
      const Arguments address = ConsumeArguments(text);
      result.type = SliceType(result.type, address, is_indexed);
      for (const std::string_view entry : address) {
        const std::string_view label = is_indexed ? entry : entry.substr(entry.find(':') + 1);
        if (is_indexed || label.contains('('))
          result.is_per_query &= AreAllPerQuery({label}, variables);
      }
    }
    return result;
  }

  InferredFeature InferPrimary(std::string_view& text, const Variables& variables) {
    static const RE2 kLiteral(R"(\d[\w.]*|["']|true\b|false\b)");
    static const RE2 kTensorType(R"(tensor\s*(?:<[^<>]*>)?\s*\([^()]*\)\s*)");
    static const RE2 kName(R"([A-Za-z_][\w@$]*\s*)");
    static const RE2 kOutput(R"(\.[\w.]+)");
    if (!ConsumeMatch(text, kLiteral).empty()) return {FeatureType(), true};
    if (text.starts_with('[')) {  // The set of an `in`.
      return {FeatureType(), AreAllPerQuery(ConsumeArguments(text), variables)};
    }
    if (text.starts_with('(')) {
      const Arguments inner = ConsumeArguments(text);
      return inner.size() == 1 ? InferExpression(inner[0], variables) : InferredFeature();
    }
    if (const std::string_view type = ConsumeMatch(text, kTensorType); !type.empty()) {
      return InferTensor(FeatureType::Parse(type), text, variables);
    }
    const std::string name(TrimSpaces(ConsumeMatch(text, kName)));
    if (name.empty()) {
      text = {};
      return {};
    }
    const bool is_call = text.starts_with('(');
    const Arguments arguments = is_call ? ConsumeArguments(text) : Arguments();
    if (!ConsumeMatch(text, kOutput).empty()) {
      return IsReservedWord(name) ? InferredFeature() : InferredFeature{FeatureType()};
    }
    const auto variable = variables.find(name);
    if (!is_call && variable != variables.end()) return variable->second;
    return InferReference(name, arguments, variables);
  }

  // Consumes the cells of a literal, or the body of a generate.
  InferredFeature InferTensor(const MaybeType& type, std::string_view& text, Variables variables) {
    static const RE2 kColon(R"(:\s*)");
    static const RE2 kNumberLists(R"([-+\d.eE,\s\[\]]*)");
    const bool is_literal = !ConsumeMatch(text, kColon).empty();
    if (!type || text.find_first_of("([{") != 0) {
      text = {};
      return {};
    }
    Arguments cells = ConsumeArguments(text);
    if (is_literal) {
      std::erase_if(cells, [](std::string_view cell) { return Matches(cell, kNumberLists); });
    } else {
      for (const Dimension& d : type->dimensions) variables[d.name] = {FeatureType(), true};
    }
    return {type, AreAllPerQuery(cells, variables)};
  }

  InferredFeature InferReference(const std::string& name, const Arguments& arguments,
                                 const Variables& variables) {
    static const RE2 kDeclared("attribute|query|constant");
    static const RE2 kTokens("customTokenInputIds|tokenInputIds|tokenTypeIds|tokenAttentionMask");
    if (arguments.size() == 1 && Matches(name, kDeclared)) {
      // An argument that is a parameter stands for a name, which is not tracked.
      if (variables.contains(arguments[0])) return {};
      return {FindDeclaredType(name, arguments[0]), name != "attribute"};
    }
    if (name == "rankingExpression" && arguments.size() == 1) {
      return InferExpression(arguments[0], variables);
    }
    const auto function = scope_.functions().find(name);
    if (!arguments.empty() && IsBuiltInFunction(name)) {
      return InferBuiltIn(name, arguments, variables);
    }
    if (function != scope_.functions().end() &&
        function->second->parameters.size() == arguments.size()) {
      return InferCall(*function->second, arguments, variables);
    }
    if (Matches(name, kTokens)) {
      const size_t index = name.starts_with("custom") ? 2 : 0;
      if (arguments.size() <= index) return {};
      return {FeatureType::Parse(std::string("tensor<float>(d0[1],d1[").append(arguments[index]) +
                                 "])"),
              AreAllPerQuery(arguments, variables)};
    }
    if (arguments.empty() && scope_.constants().contains(name)) {
      return {FindDeclaredType("constant", name), true};
    }
    // Any other rank feature is a scalar. A bare name may be a function of an inheriting profile.
    const bool is_unknown = arguments.empty() || IsReservedWord(name) || name == "random";
    return is_unknown ? InferredFeature() : InferredFeature{FeatureType()};
  }

  MaybeType FindDeclaredType(std::string_view feature, std::string_view name) const {
    if (feature == "attribute") {
      const std::optional<FieldInfo> field = scope_.package().FindField(scope_.schema(), name);
      return field ? MaybeType(FeatureType::Parse(field->type).value_or(FeatureType()))
                   : std::nullopt;
    }
    const auto find_type = [&](const auto& items) {
      const auto item = items.find(name);
      return item == items.end() ? std::nullopt : MaybeType(item->second->type);
    };
    return feature == "query" ? find_type(scope_.inputs()) : find_type(scope_.constants());
  }

  InferredFeature InferCall(const Function& function, const Arguments& arguments,
                            const Variables& variables) {
    // The entry is unknown during the call, which ends a cycle.
    if (arguments.empty() && !results_.try_emplace(&function).second) return results_[&function];
    Variables parameters;
    for (size_t i = 0; i < arguments.size(); ++i) {
      parameters[function.parameters[i]] = InferExpression(arguments[i], variables);
    }
    if (bytes_ >= kMaxInferenceBytes) return {};
    const std::string body = StripCommentsAndStrings(function.expression.text.text());
    bytes_ += function.expression.text.text().size();
    InferredFeature result = InferExpression(body, parameters);
    if (arguments.empty()) results_[&function] = result;
    return result;
  }

  InferredFeature InferBuiltIn(const std::string& name, const Arguments& arguments,
                               const Variables& variables) {
    static const RE2 kBinary(
        "atan2|bit|concat|cosine_similarity|euclidean_distance|fmod|hamming|join|ldexp|matmul|"
        "merge|pow|top");
    const InferredFeature first = InferExpression(arguments[0], variables);
    if (name == "if") {
      if (arguments.size() < 3) return {};
      const InferredFeature a = InferExpression(arguments[1], variables);
      const InferredFeature b = InferExpression(arguments[2], variables);
      return {a.type == b.type ? a.type : std::nullopt,
              first.is_per_query && a.is_per_query && b.is_per_query};
    }
    // `max(t, x)` is a reduction if x is a dimension of t, and otherwise is elementwise.
    const bool is_min_max = (name == "max" || name == "min") && arguments.size() == 2 &&
                            (!first.type || first.type->Find(arguments[1]) == nullptr);
    const size_t operand_count = is_min_max || Matches(name, kBinary) ? 2 : 1;
    if (arguments.size() < operand_count) return {};
    const InferredFeature last =
        operand_count == 1 ? first : InferExpression(arguments[1], variables);
    MaybeType type = ApplyBuiltIn(is_min_max ? "join" : std::string_view(name), first.type,
                                  last.type, std::span(arguments).subspan(operand_count));
    const bool is_per_query = type && first.is_per_query && last.is_per_query;
    return {std::move(type), is_per_query};
  }

  const ProfileScope& scope_;
  std::map<const Function*, InferredFeature> results_;  // Of functions without parameters.
  int depth_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

InferredFeature InferFeature(const ProfileScope& scope, std::string_view expression) {
  return TypeInferrer(scope).InferExpression(StripCommentsAndStrings(expression), {});
}

}  // namespace oi::schema
