#include "expression/features.h"

#include <re2/re2.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/error.h"
#include "base/strings.h"
#include "expression/scalar_op.h"
#include "expression/token_features.h"
#include "tensor/vespa_strings.h"

namespace oi {

std::string NormalizeFeature(std::string text, ErrorCode error_code) {
  // The config server parses arguments as expressions and prints them again, so `007` would become
  // `7`, and `a-b` a subtraction.
  static const std::string kArgument = R"(\s*(?:[A-Za-z_@][\w.@$]*|-?(?:0|[1-9]\d*)(?:\.\d+)?)\s*)";
  static const RE2 kFeature(absl::StrCat(R"(\s*([A-Za-z_]\w*)(\((?:)", kArgument, "(?:,", kArgument,
                                         R"()*)?\))?(?:\.\w+)*\s*)"));
  static const RE2 kCall(R"((\w+)\(\)|rankingExpression\(([A-Za-z_]\w*)\))");
  // Only the token features may have other features as arguments.
  static const RE2 kSpacedPunctuation(R"(\s*([(),])\s*)");
  std::string compact(absl::StripAsciiWhitespace(text));
  RE2::GlobalReplace(&compact, kSpacedPunctuation, R"(\1)");
  if (TokenFeature::Parse(compact)) return compact;

  std::string name;
  std::string arguments;
  if (!RE2::FullMatch(text, kFeature, &name, &arguments)) {
    ThrowError(
        error_code,
        "{} is not a rank feature such as attribute(x), query(q) or bm25(title); for a compound "
        "expression, define a function and bind its name",
        Quoted(text));
  }
  std::erase_if(text, absl::ascii_isspace);

  // During deployment, Vespa resolves a function's type only if it is referenced by its bare name.
  if (std::string call_name, wrapped_name; RE2::FullMatch(text, kCall, &call_name, &wrapped_name)) {
    text = name = call_name + wrapped_name;
    arguments.clear();
  }
  if (arguments.empty() ? IsReservedWord(name) : IsBuiltInFunction(name)) {
    ThrowError(error_code,
               "{} is not a rank feature: the name {} is reserved by Vespa; bind a function with a "
               "different name",
               Quoted(text), name);
  }
  return text;
}

FeatureSource ParseFeatureSource(const std::string& feature) {
  using enum FeatureSource::Kind;
  static const RE2 kField(R"(attribute\((\w+)\))");
  static const RE2 kQueryInput(R"(query\(([\w.]+)\))");
  static const RE2 kNamedConstant(R"(constant\((\w+)\))");
  static const RE2 kName(R"((\w+))");
  std::string name;
  if (RE2::FullMatch(feature, kField, &name)) return {kAttribute, name};
  if (RE2::FullMatch(feature, kQueryInput, &name)) return {kQuery, name};
  if (RE2::FullMatch(feature, kNamedConstant, &name)) return {kConstant, name};
  if (RE2::FullMatch(feature, kName, &name)) return {kBareName, name};
  return {};
}

std::string MakeFieldName(std::string_view text) {
  const std::string name = SanitizeIdentifier(text);
  return name.starts_with('_') ? "input" + name : name;
}

bool IsBuiltInFunction(std::string_view name) {
  // Excludes `random`, which is also a rank feature.
  static const RE2 kOtherFunctions(
      "abs|argmax|argmin|avg|cell_cast|cell_order|concat|cosine_similarity|count|diag|"
      "euclidean_distance|expand|filter_subspaces|fmod|join|l1_normalize|l2_normalize|map|"
      "map_subspaces|matmul|median|merge|prod|range|reduce|rename|round|sign|softmax|square|sum|"
      "switch|tensor|top|unpack_bits|xw_plus_b");
  const auto has_name = [&](const ScalarOpInfo& info) {
    return info.notation == ScalarOpInfo::Notation::kCall && name == info.name;
  };
  return std::ranges::any_of(GetAllScalarOps(), has_name) ||
         RE2::FullMatch(std::string(name), kOtherFunctions);
}

bool IsReservedWord(std::string_view name) {
  static const RE2 kReserved(
      // Keywords of the expression, schema and model grammars.
      "expression|false|function|inline|tensor|true|unpack_bits|"
      // The implicit functions of a rank profile's phases.
      "firstphase|globalphase|secondphase|"
      // Features that the config server types or replaces, assuming that their arguments are
      // present.
      "bm25_for_labels|closest|constant|customTokenInputIds|elementwise|lightgbm|normalize_linear|"
      "onnx|onnxModel|onnx_vespa|queryTermDocumentFrequency|reciprocal_rank|reciprocal_rank_fusion|"
      "tensorFromLabels|tensorFromLabelsWithOffset|tensorFromStructs|tensorFromWeightedSet|"
      "tokenAttentionMask|tokenInputIds|tokenTypeIds|xgboost");
  return RE2::FullMatch(std::string(name), kReserved);
}

}  // namespace oi
