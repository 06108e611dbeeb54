#include "config/codegen/query_strings.h"

#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <map>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "config/codegen/input_usage.h"
#include "expression/features.h"
#include "tensor/vespa_strings.h"

namespace oi::codegen {
namespace {

using enum ScalarOp;

// Parses as a content node does: "" is 0, and "nan" is NaN.
std::optional<double> ParseQueryNumber(const std::string& text) {
  static const locale_t kClassicLocale = newlocale(LC_ALL_MASK, "C", nullptr);
  char* end = nullptr;
  errno = 0;
  const double number = strtod_l(text.c_str(), &end, kClassicLocale);
  return errno == 0 && *end == '\0' ? std::optional(number) : std::nullopt;
}

// Orders NaN after every number, and equal to itself.
struct NanLastOrder {
  bool operator()(double a, double b) const { return a < b || (!std::isnan(a) && std::isnan(b)); }
};

Tensor MakeKeyTensor(const std::vector<double>& values) {
  const Shape shape = {std::ssize(values)};
  return {TensorType::FromShape(CellType::kDouble, shape),
          Array::FromValues(CellType::kDouble, shape, values)};
}

}  // namespace

bool IsQueryString(const Port& port, const CodeFragment& feature) {
  return port.element == ElementType::kString && feature.is_scalar() &&
         ParseFeatureSource(feature.text).kind == FeatureSource::Kind::kQuery;
}

CodeFragment EmitQueryStringHash(const Program& program, const Program::Input& input,
                                 const CodeFragment& feature, bool is_deployment,
                                 ModuleBuilder& builder) {
  const auto reject = [&](const std::string& cause) {
    if (!is_deployment) return;
    throw MakeError(ErrorCode::kUnsupported,
                    "Vespa reads a value of {} such as 94107 as a number, {}", feature.text, cause)
        .AddFix("send the hash of each string instead, with",
                {"bindings", input.port.name,
                 input.binding.columns.empty() ? feature.text + ":tensor(d0[1])" : "query(NAME)"})
        .AddContext(ContextKind::kInput, input.port.name);
  };
  const InputUsage usage = AnalyzeInputUsage(program.graph, input);
  if (usage.is_compared_with_input) reject("which never equals the string of another input");
  if (!usage.keys.empty() && program.strings.empty())
    reject("and the manifest does not list the model's categories");

  std::map<double, double, NanLastOrder> hashes;  // Keyed by the value that Vespa provides.
  for (const double hash : usage.keys) {
    const auto category = program.strings.find(hash);
    if (category == program.strings.end()) continue;
    const std::string& text = category->second;
    // The engine also scores a manifest, and it passes every string as its hash.
    const bool is_escaped = is_deployment && text.starts_with('\'');
    const double value =
        is_escaped ? HashString(text.substr(1)) : ParseQueryNumber(text).value_or(hash);
    if (const auto [entry, is_new] = hashes.emplace(value, hash); !is_new) {
      reject(std::format("and cannot distinguish the categories {} and {}", Quoted(text),
                         Quoted(program.strings.at(entry->second))));
    }
  }

  CodeFragment result = feature;
  std::vector<double> keys;
  std::vector<double> values;
  for (const auto& [value, hash] : hashes) {
    if (std::isnan(value)) {
      result = print::If(print::Apply(kIsNan, {feature}), print::Number(hash), feature);
    } else if (value != hash) {
      keys.push_back(value);
      values.push_back(hash);
    }
  }
  if (!keys.empty()) {
    const CodeFragment matches = print::Apply(
        kEqual, {builder.AddConstant(input.port.name + " numbers", MakeKeyTensor(keys), kNoOrigin),
                 feature});
    CodeFragment table =
        builder.AddConstant(input.port.name + " hashes", MakeKeyTensor(values), kNoOrigin);
    result = print::If(print::Reduce(matches, Aggregator::kSum, {"d0"}),
                       print::SumOfProducts(matches, std::move(table), {"d0"}), std::move(result));
  }
  if (result.text == feature.text) return feature;
  return builder.DefineFunction(builder.AllocateName(input.port.name + " hash"), std::move(result));
}

}  // namespace oi::codegen
