#include "config/application/input_resolution.h"

#include <re2/re2.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/strings.h"
#include "expression/features.h"
#include "expression/token_features.h"

namespace oi {
namespace {

PartialShape ToPartialShape(const Shape& shape) { return {shape.begin(), shape.end()}; }

// A name with "pad" or "ignore" suggests that 1 marks the tokens that are absent.
bool IsPresenceMaskName(const std::string& name) {
  static const RE2 kMask("(?i)mask");
  static const RE2 kInverted("(?i)pad|ignore");
  return RE2::PartialMatch(name, kMask) && !RE2::PartialMatch(name, kInverted);
}

class InputResolver {
 public:
  InputResolver(Program& program, const ProfileContext& context)
      : inputs_(program.inputs), context_(context), resolved_(inputs_.size()) {}

  std::vector<InputFeature> ResolveAll() && {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!HasPlainFeature(i)) continue;
      InputFeature& resolved = resolved_[i];
      resolved.declaration = context_.FindFeature(inputs_[i].binding.feature);
      if (resolved.declaration.type) {
        resolved.match =
            MatchShape(ToPartialShape(inputs_[i].port.shape), *resolved.declaration.type);
      }
    }
    std::vector<Diagnostic> diagnostics;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      try {
        if (HasPlainFeature(i) && !ResolveMask(i)) CheckDeclaration(i);
      } catch (const Error& error) {
        std::ranges::copy(error.AddContext(ContextKind::kInput, inputs_[i].port.name).details(),
                          std::back_inserter(diagnostics));
      }
    }
    if (!diagnostics.empty()) throw Error(std::move(diagnostics));
    return std::move(resolved_);
  }

 private:
  bool HasPlainFeature(size_t index) const {
    const Program::Input& input = inputs_[index];
    return input.node != kNoNode && input.binding.columns.empty() &&
           !TokenFeature::Parse(input.binding.feature);
  }

  // An input is a mask if it has only the mapped axis of another input, and either is bound to the
  // same feature, or is named like a mask and reads a default field that does not exist.
  bool ResolveMask(size_t index) {
    Program::Input& mask = inputs_[index];
    InputFeature& resolved = resolved_[index];
    const bool is_unbound =
        resolved.declaration.scope == FeatureDeclaration::Scope::kNone && !mask.binding.type &&
        IsPresenceMaskName(mask.port.name) &&
        mask.binding.feature == "attribute(" + MakeFieldName(mask.port.name) + ")";
    const int64_t size = CountCells(mask.port.shape);
    // The shape [1,N] also matches a single token of N cells.
    const std::optional<ShapeMatch>& own = resolved.match;
    const bool is_data = own && (!own->mapped_axis || own->shape[*own->mapped_axis] > 1);
    if (is_data || size == 1 || !std::ranges::contains(mask.port.shape, size)) return false;

    std::map<std::string, size_t> candidates;  // Keyed by feature.
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const std::optional<ShapeMatch>& match = resolved_[i].match;
      const std::string& feature = inputs_[i].binding.feature;
      if (match && match->mapped_axis && !resolved_[i].is_mask &&
          match->shape[*match->mapped_axis] == size &&
          (is_unbound || feature == mask.binding.feature)) {
        candidates.emplace(feature, i);
      }
    }
    if (candidates.empty()) return false;
    if (candidates.size() > 1) {
      throw MakeError(ErrorCode::kInvalidOption, "it may be the mask of {} or of {}",
                      candidates.begin()->first, candidates.rbegin()->first)
          .AddFix("select one with", {"bindings", mask.port.name, candidates.begin()->first});
    }
    const auto& [feature, source] = *candidates.begin();
    const auto axis =
        static_cast<int>(std::ranges::find(mask.port.shape, size) - mask.port.shape.begin());
    mask.binding.feature = feature;
    resolved = {resolved_[source].declaration, ShapeMatch{mask.port.shape, axis}, true};
    return true;
  }

  void CheckDeclaration(size_t index) {
    const auto& [port, binding, node] = inputs_[index];
    auto& [declaration, match, is_mask] = resolved_[index];
    CheckFieldKind(port, binding.feature, declaration);
    // A stated type for a mapped feature only sets the bound.
    if (binding.type && !(match && match->mapped_axis)) {
      const bool is_equal = declaration.type == schema::FeatureType::FromDense(*binding.type);
      const bool is_single_cell = match && CountCells(port.shape) == 1;
      // A manifest states the type of every scalar, and its cell cannot be misplaced.
      if (is_single_cell && binding.type->is_scalar()) return;
      match = is_equal ? std::optional(ShapeMatch{port.shape}) : std::nullopt;
    }
    if (match || !declaration.HasRequiredType()) return;

    const std::string description = DescribeDeclaration(binding.feature, declaration);
    if (binding.type) {
      throw MakeError(ErrorCode::kInvalidOption, "the binding states the type {}, but {}",
                      ToString(*binding.type), description)
          .AddFix("use the declared type with", {"bindings", port.name, binding.feature});
    }
    const Error error = MakeError(ErrorCode::kInvalidOption, "expected the shape {}, but {}",
                                  ToString(port.shape), description);
    PartialShape any_batch = ToPartialShape(port.shape);
    if (port.batched) any_batch[0].reset();
    const std::optional<ShapeMatch> larger = MatchShape(any_batch, *declaration.type);
    if (larger && !larger->mapped_axis) {
      throw error.AddFix("set the size of axis 0 with",
                         {"shapes", port.name, absl::StrJoin(larger->shape, "x")});
    }
    throw error.AddFix("bind another feature, or a function that rearranges the cells, with",
                       {"bindings", port.name, "FEATURE"});
  }

  std::vector<Program::Input>& inputs_;
  const ProfileContext& context_;
  std::vector<InputFeature> resolved_;
};

}  // namespace

std::vector<InputFeature> ResolveInputs(Program& program, const ProfileContext& context) {
  return InputResolver(program, context).ResolveAll();
}

void CheckFieldKind(const Port& port, const std::string& feature,
                    const FeatureDeclaration& declaration) {
  static const RE2 kNumeric(R"(bool|byte|int|long|float16|float|double|tensor[<(].*)");
  static const RE2 kStringOrHash(R"(string|uri|double|tensor[<(].*)");
  if (!declaration.field) return;
  const std::string description = DescribeDeclaration(feature, declaration);
  const Setting rebinding = {"bindings", port.name, "FEATURE"};
  if (declaration.field->is_multi_value) {
    throw MakeError(ErrorCode::kInvalidOption,
                    "{}, and a ranking expression reads a collection as 0", description)
        .AddFix({"change the field to a tensor"})
        .AddFix("bind another feature with", rebinding);
  }
  const bool is_string = port.element == ElementType::kString;
  if (!RE2::FullMatch(declaration.field->type, is_string ? kStringOrHash : kNumeric)) {
    throw MakeError(ErrorCode::kInvalidOption, "expected {}, but {}",
                    is_string ? "a string" : "numbers", description)
        .AddFix("bind another feature with", rebinding);
  }
  if (!declaration.field->is_attribute) {
    throw MakeError(ErrorCode::kInvalidOption, "{}, but the field is not an attribute", description)
        .AddFix({"add attribute to its indexing statement"})
        .AddFix("bind another feature with", rebinding);
  }
}

std::string DescribeDeclaration(const std::string& feature, const FeatureDeclaration& declaration) {
  return std::format(
      "{} has the type {} in {}", feature,
      Printable(declaration.field ? declaration.field->type : ToString(*declaration.type)),
      declaration.range.FormatLocation());
}

}  // namespace oi
