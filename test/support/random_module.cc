#include "test/support/random_module.h"

#include <algorithm>
#include <array>
#include <random>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/strings.h"
#include "test/support/text_program.h"

namespace oi {
namespace {

// In a pattern, X is the base value and D is one of its dimensions. The other placeholders are
// sampled at each occurrence: Y another value, W weights, V a bias, L a lambda body, S a scalar, I
// an index, A and B addresses in X, G a generate's type, T a tree, N a number, O an operator, M a
// dimension, C a cell type and R an aggregator. A pattern with a product starts with `~`; its
// result is mapped to a small multiple of 0.5, so that no later operation rounds.
// clang-format off
constexpr auto kPatterns = std::to_array<std::string_view>({
    "(X O Y)", "(X O N O Y)", "(S O X)", "-X", "!X", "(X in [N, N, N])", "relu(X - N)", "fabs(X)",
    "min(X, Y)", "max(X, W)", "ceil(X)", "hamming(X, Y)", "~X * Y", "~X / 2 ^ 2",
    "if(S O N, X, X O N)", "map(X, f(u)(if(u O N, u, N)))", "join(X, S, f(u,v)(L))",
    "join(X, Y, f(u,v)(L))", "merge(X, X - W, f(u,v)(L))",
    "map_subspaces(X, f(u)(u - reduce(u, max, D)))", "~reduce(X, R, D)", "~reduce(X, R)",
    "~reduce(X * Y, sum, D)", "~(reduce(X * W, sum, D) + N) * 2 - N",
    "~reduce(relu(concat(X, query(q), D)) * rename(concat(X, query(q), D), c, z), sum, D)",
    "rename(X, D, M)", "concat(X, Y, M)", "concat(X, S, D)", "concat(X{D:I}, X{D:I}, M)",
    "concat(concat(X{D:0}, X{D:1}, M), concat(X{D:I}, X{D:I}, M), M)", "cell_cast(X, C)",
    "cell_order(X{D:I}, max)", "cell_order(X, min)", "X{D:I}", "X{D:1}", "X{D:(S < N)}", "W{D:I}",
    "G(X{A})", "G(X{A} O Y{D:(i)})", "~G(reduce(X{D:(i)} * j, R))", "G(T + T)",
    "tensor<C>(b[3]):[S, N, S]", "tensor(c[4]):[S + 1, S + 2, S + 3, S + N]",
    "tensor<C>(b[3], a[2]):{{a:1,b:0}:S, {a:0,b:2}:S}", "(T + T + N)",
    "tensor<float>(a[2]):[T + T, T + T]",
    // Patterns that the rewrites match.
    "~reduce(fabs(concat(X, W + reduce(query(q), max), D)) * concat(W, W, D), sum, D)",
    "~reduce(fabs(G(tensor<float>(v[3],w[4])(v - w / 2){v:(X{B} > N), w:(j)}) - N), R, j)",
    "G(G(X{A}){i:(S > N), j:(j)})", "G(G(X{A}){i:(i * i % 2), j:(j)})", "G(fabs(X){A}){i:(S < N)}",
    "~reduce(G(X{A}) * tensor<float>(i[6],k[3])(i - k), sum, i)", "(X O Y){D:(S < N)}",
    "~reduce(concat(X, Y, z) * W, sum, D){M:(S < N)}", "tensor<float>(i[12],j[2])(X{A})",
});

// This layer's result is not mapped to a small multiple of 0.5, so it must come last.
constexpr std::string_view kLastLayer = "((V + reduce(X * W, sum, D)) * V - V) / 2";
// clang-format on

class ModuleGenerator {
 public:
  explicit ModuleGenerator(uint64_t seed) : random_(seed) {}

  ExpressionModule Generate() && {
    FeatureTypes features;
    for (const char* feature : {"attribute(x)", "attribute(y)", "query(q)"}) {
      const TensorType type(SampleBelow(4) > 0 ? CellType::kFloat : CellType::kDouble,
                            SampleDimensions());
      features[feature] = ToString(type);
      RegisterValue(feature, EvaluateExpression(ToString(type) + "(0)", {}));
    }
    module_ = MakeModuleWithInputs(features);
    for (int function_count = 2 + SampleBelow(10); function_count > 0; --function_count) {
      TryAddFunction(kPatterns[SampleBelow(kPatterns.size())]);
    }
    if (SampleBelow(4) == 0) TryAddFunction(kLastLayer);
    AddOutput(module_, names_.back(), values_[names_.back()].type);
    return std::move(module_);
  }

 private:
  int SampleBelow(size_t bound) { return static_cast<int>(random_() % bound); }
  std::string SampleChoice(const std::vector<std::string>& choices) {
    return choices[SampleBelow(choices.size())];
  }

  std::vector<Dimension> SampleDimensions() {
    std::vector<Dimension> dimensions = {{"a", 2}, {"b", 3}, {"c", 4}, {"d", 1}, {"e", 17}};
    std::ranges::shuffle(dimensions, random_);
    dimensions.resize(1 + SampleBelow(3));
    return dimensions;
  }

  void RegisterValue(const std::string& name, Tensor value) {
    names_.push_back(name);
    values_[name] = std::move(value);
  }

  // Skips a pattern that does not type-check.
  void TryAddFunction(std::string_view pattern) {
    base_value_ = SampleBelow(3) > 0 ? names_.back() : SampleChoice(names_);
    const std::vector<Dimension>& dimensions = values_[base_value_].type.dimensions();
    dimension_ =
        dimensions.empty() ? Dimension{"a", 2} : dimensions[SampleBelow(dimensions.size())];

    const std::string text = pattern[0] == '~'
                                 ? "floor((" + ExpandPattern(pattern.substr(1)) + ") * 2) % 17 / 2"
                                 : ExpandPattern(pattern);
    Tensor value;
    try {
      value = EvaluateExpression(text, values_);
    } catch (const Error&) {
      return;
    }
    // Vespa's sort is stable only for up to 16 cells.
    if (value.cells.size() > (pattern.starts_with("cell_order") ? 16 : 1000)) return;
    const std::string name = absl::StrCat("f", module_.functions.size());
    module_.functions.push_back({.name = name, .type = value.type, .expression = text});
    if (SampleBelow(5) == 0) AddOutput(module_, name, value.type);
    RegisterValue(name, std::move(value));
  }

  std::string ExpandPattern(std::string_view pattern) {
    std::string text;
    for (const char c : pattern) text += ExpandPlaceholder(c);
    return text;
  }

  std::string SampleAddress(const std::string& value_name,
                            const std::vector<std::string>& indexes) {
    std::vector<std::string> address;
    for (const auto& [name, size] : values_[value_name].type.dimensions()) {
      address.push_back(absl::StrCat(name, ":(", ExpandPattern(SampleChoice(indexes)),
                                     SampleBelow(4) > 0 ? absl::StrCat(" % ", size) : " + 0", ")"));
    }
    return absl::StrJoin(address, ",");
  }

  std::string SampleWeights() {
    std::vector<Dimension> dimensions = SampleDimensions();
    std::erase_if(dimensions, [&](const Dimension& d) { return d.name == dimension_.name; });
    dimensions.push_back(dimension_);
    return absl::StrCat(ToString(TensorType(CellType::kFloat, dimensions)), "((", dimension_.name,
                        " * 3 + ", dimensions[0].name, " + ", SampleBelow(7), ") % 7 / 2 - 1)");
  }

  std::string ExpandPlaceholder(char letter) {
    switch (letter) {
      case 'X':
        return base_value_;
      case 'Y':
        return SampleChoice(names_);
      case 'D':
        return dimension_.name;
      case 'W':
        return SampleWeights();
      case 'L':
        return ExpandPattern(SampleChoice(
            {"u", "u O v", "if(u < v, v, u)", "if(u > v, u O N, N)", "if(u O v, L, L)", "u * -1"}));
      case 'S':
        return values_[base_value_].type.is_scalar()
                   ? base_value_
                   : base_value_ + "{" + SampleAddress(base_value_, {"1", "2", "3", "4"}) + "}";
      case 'I':
        return SampleBelow(2) == 0 ? absl::StrCat(SampleBelow(dimension_.size))
                                   : ExpandPattern(SampleChoice({"(S)", "(fabs(S))"}));
      case 'A':
        return SampleAddress(base_value_, {"i", "j", "i / 2", "(i + j)", "(i * 3 + j) / 4",
                                           "(i * 3 + j)", "(2 - j)", "i * i", "S"});
      case 'B':
        return SampleAddress(base_value_, {"i", "i / 2", "1"});
      case 'V':
        return ExpandPattern(
            SampleChoice({"N", "tensor<float>(a[2])(a - N)", "tensor<float>(b[3])(b - N)"}));
      case 'G':
        return ExpandPattern(SampleChoice(
            {"tensor<C>(i[2],j[3])", "tensor<float>(i[6],j[2])", "tensor(j[1],i[4])"}));
      case 'T':
        return ExpandPattern(SampleChoice({"N", "N", "if(S < N, T, N)", "if(!(S >= N), N, T)",
                                           "if(S in [N, N], T, T)", "if(S O N, T, N)"}));
      case 'N':
        return DoubleToString(SampleBelow(9) / 2.0 - 2);
      case 'O':
        return SampleChoice(
            {"+", "+", "-", "-", "<", "<=", ">", ">=", "==", "!=", "~=", "&&", "||"});
      case 'M':
        return SampleChoice({"a", "b", "c", "k", "z"});
      case 'C':
        return SampleChoice({"float", "float", "double", "bfloat16", "int8"});
      case 'R':
        return SampleChoice({"sum", "sum", "max", "min", "median", "count"});
      default:
        return {letter};
    }
  }

  std::mt19937_64 random_;
  ExpressionModule module_;
  std::vector<std::string> names_;
  std::map<std::string, Tensor> values_;  // Evaluated on zero inputs; only their types matter.
  std::string base_value_;
  Dimension dimension_;
};

}  // namespace

ExpressionModule GenerateRandomModule(uint64_t seed) { return ModuleGenerator(seed).Generate(); }

}  // namespace oi
