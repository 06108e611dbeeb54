#include "config/application/schema_requirements.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/strings.h"
#include "config/application/definition.h"
#include "expression/features.h"

namespace oi {
namespace {

using Kind = FeatureSource::Kind;

// Vespa type-checks a profile before its subprofiles, and treats an unknown name as a scalar, so a
// tensor-valued function must be defined in order to be overridden. The placeholder's body reads an
// undefined feature, so that deployment fails if it is not overridden.
std::string FormatPlaceholderFunction(const std::string& function,
                                      const schema::FeatureType& type) {
  const std::string undefined = function + kPlaceholderSuffix;
  const std::string body = type.ToDense() ? "(" + undefined + ")" : ":{} * " + undefined;
  return "    # Override this in your own profile.\n" +
         FormatBlock("function " + function + "()", {"expression: " + ToString(type) + body});
}

// Returns the reason why Vespa would reject the name of `source`, or nullptr. `fields` accumulates
// the field names in lower case, since they must be unique ignoring case.
const char* FindNameError(const FeatureSource& source, std::set<std::string>& fields) {
  static const RE2 kReservedArgument(
      "normalize_linear|reciprocal_rank|reciprocal_rank_fusion|unpack_bits");
  static const RE2 kReservedField(
      "(?i)attribute|case|documentid|else|host|if|index|index_url|position|rankfeatures|relevancy|"
      "sddocname|select_input|split_foreach|summary|summaryfeatures|switch|tokenize");
  constexpr const char* kReserved = "is reserved by Vespa";
  if (RE2::FullMatch(source.name, kReservedArgument)) return kReserved;
  if (source.kind != Kind::kAttribute) return nullptr;
  if (RE2::FullMatch(source.name, kReservedField)) return kReserved;
  if (!absl::ascii_isalpha(source.name[0])) return "must start with a letter to be a field name";
  const bool is_new = fields.insert(absl::AsciiStrToLower(source.name)).second;
  return is_new ? nullptr : "differs from another field name only in case";
}

std::string FormatParagraph(const std::string& heading, const std::string& lines) {
  return lines.empty() ? "" : absl::StrCat(heading, "\n\n", lines, "\n");
}

std::string FormatOutputLines(const ExpressionModule& module) {
  std::map<std::string_view, const TensorType*> types;
  for (const ExpressionModule::Function& function : module.functions)
    types[function.name] = &function.type;
  std::string lines;
  for (const ExpressionModule::Output& output : module.outputs) {
    absl::StrAppend(&lines, "    ", output.function, "  # ", Quoted(output.port.name), ": ",
                    ToString(*types.at(output.function)), "\n");
    if (!output.scalar_function.empty()) {
      absl::StrAppend(&lines, "    ", output.scalar_function, "  # the same, as a number\n");
    }
  }
  return lines;
}

// A first phase must be a scalar. The last cell of a classifier's scores is its positive class.
std::string FormatExampleScore(const ExpressionModule& module) {
  const auto sort_key = [](const ExpressionModule::Output& output) {
    return std::pair(!IsFloating(output.port.element), CountCells(output.port.shape) > 1);
  };
  const ExpressionModule::Output& output = *std::ranges::min_element(module.outputs, {}, sort_key);
  if (!output.scalar_function.empty()) return output.scalar_function;
  std::vector<std::string> address;
  for (const int64_t size : output.port.shape) {
    address.push_back(absl::StrCat("d", address.size(), ":", size - 1));
  }
  return output.function + (address.empty() ? "" : "{" + absl::StrJoin(address, ",") + "}");
}

class RequirementCollector {
 public:
  RequirementCollector(const ProfileContext& context, const FeatureSources& sources)
      : context_(context), sources_(sources) {}

  // Adapters are nested at most three deep.
  void AddFeature(const Port& port, const TypedFeature& feature) {
    if (!seen_.insert(feature.name).second) return;
    if (const auto entry = sources_.find(feature.name); entry != sources_.end()) {
      for (const TypedFeature& source : entry->second) AddFeature(port, source);
      return;
    }
    const FeatureSource source = ParseFeatureSource(feature.name);
    const auto& [kind, name] = source;
    const FeatureDeclaration declaration = context_.FindFeature(feature.name);
    const bool is_visible = declaration.scope == FeatureDeclaration::Scope::kVisible;
    // Vespa passes a string to an expression as its hash.
    const bool is_string = feature.type.is_scalar() && port.element == ElementType::kString;
    const std::string type = is_string ? "string" : ToString(feature.type);
    if (const char* name_error = FindNameError(source, field_names_)) {
      throw MakeError(ErrorCode::kInvalidOption, "the feature name {} {}", Quoted(name), name_error)
          .AddFix("choose another name with", {"bindings", port.name, "attribute(FIELD)"})
          .AddContext(ContextKind::kInput, port.name);
    }

    if (kind == Kind::kQuery) {
      AddQueryInput(feature, type, declaration);
    } else if (kind == Kind::kAttribute) {
      (is_visible ? result_.existing_fields : result_.fields) += FormatBlock(
          "field " + name + " type " + (is_visible ? Printable(declaration.field->type) : type),
          {"indexing: attribute"});
    } else if (kind == Kind::kConstant && !is_visible) {
      result_.constants +=
          FormatBlock("constant " + name, {"file: constants/" + name + ".json", "type: " + type});
    } else if (kind == Kind::kBareName && !is_visible && !feature.type.is_scalar()) {
      if (!declaration.forbids_placeholder)
        result_.placeholders.push_back(FormatPlaceholderFunction(name, feature.type));
      result_.functions += FormatBlock("function " + name + "()", {"expression: ...  # " + type});
    } else {
      absl::StrAppend(&result_.features, "    ", feature.name, "  # ", ToString(feature.type),
                      "\n");
    }
  }

  SchemaRequirements TakeResult() && { return std::move(result_); }

 private:
  // Vespa accepts an input from two parents only if its type and its default value are equal, so
  // another profile's declaration is repeated exactly.
  void AddQueryInput(const TypedFeature& feature, const std::string& type,
                     const FeatureDeclaration& declaration) {
    const schema::Input* input = declaration.input;
    const bool is_declared = input != nullptr && input->type == feature.type;
    const std::string declared_type = !is_declared       ? type
                                      : input->is_string ? "string"
                                                         : ToString(input->type);
    // A string that another profile declares as a number could not be sent.
    const bool is_reusable =
        is_declared && (type != "string" || declared_type == type || declaration.HasRequiredType());
    std::string line = feature.name + " " + (is_reusable ? declared_type : type);
    absl::StrAppend(&result_.query_values, "    ", line, "\n");
    if (declaration.scope == FeatureDeclaration::Scope::kVisible) return;
    if (is_reusable && !input->default_value.empty()) {
      static const RE2 kLineBreak(R"((#[^\r\n]*)?[\r\n]\s*)", RE2::Latin1);
      std::string value(input->default_value.text());
      RE2::GlobalReplace(&value, kLineBreak, " ");
      line += ": " + value;
    }
    result_.query_inputs.push_back(std::move(line));
  }

  const ProfileContext& context_;
  const FeatureSources& sources_;
  std::set<std::string> seen_ = {""};
  std::set<std::string> field_names_;
  SchemaRequirements result_;
};

// Vespa rejects a profile with several parents if the schema has a constant or an onnx-model.
std::string FormatInheritanceNote(const ProfileContext& context) {
  const schema::ProfileScope* inherited = context.inherited();
  if (inherited == nullptr || !context.target().parent.empty() ||
      (inherited->constants().empty() && inherited->onnx_models().empty())) {
    return "";
  }
  return "\nThe schema has a constant or an onnx-model, so Vespa allows a profile only one parent. "
         "To "
         "combine the model with a profile of yours, import it with " +
         FormatSetting({"inherits", "", "PROFILE"}) + ".\n";
}

}  // namespace

SchemaRequirements GetSchemaRequirements(const ExpressionModule& module,
                                         const ProfileContext& context,
                                         const FeatureSources& sources) {
  RequirementCollector collector(context, sources);
  for (const ExpressionModule::Input& input : module.inputs) {
    if (input.is_unused && !input.feature.starts_with("query(")) continue;
    collector.AddFeature(input.port, {input.feature, schema::FeatureType::FromDense(input.type)});
  }
  return std::move(collector).TakeResult();
}

std::string FormatProfileUsage(const ExpressionModule& module,
                               const SchemaRequirements& requirements,
                               const ProfileContext& context) {
  const std::string& schema = context.target().schema;
  std::string text = absl::StrCat(
      FormatParagraph("The document in " + schema + ".sd requires these fields:",
                      requirements.fields),
      FormatParagraph("The model reads these fields, which " + schema + ".sd already has:",
                      requirements.existing_fields),
      FormatParagraph("The schema requires these constants, outside its rank profiles:",
                      requirements.constants),
      FormatParagraph("Each query must provide these inputs, which the profile declares:",
                      requirements.query_values),
      FormatParagraph("Your profile must define these functions:", requirements.functions),
      FormatParagraph("The model also reads these rank features or functions:",
                      requirements.features),
      requirements.notes.empty() ? "" : requirements.notes + "\n",
      FormatParagraph("The model's outputs are these functions:", FormatOutputLines(module)),
      "To rank with the model, inherit from its profile:\n\n",
      FormatBlock(absl::StrCat("rank-profile by_", module.name, " inherits ", module.name),
                  {"first-phase {", "    expression: " + FormatExampleScore(module), "}"}));
  return text + FormatInheritanceNote(context) + FormatChecksWarning(module);
}

}  // namespace oi
