#include "operations/operator_table.h"

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/error.h"
#include "base/strings.h"

namespace oi::ops {

// Defined in operator_groups/.
OperatorList GetActivationOperators();
OperatorList GetArithmeticOperators();
OperatorList GetAttentionOperators();
OperatorList GetConstantOperators();
OperatorList GetControlFlowOperators();
OperatorList GetConvolutionOperators();
OperatorList GetIndexingOperators();
OperatorList GetSelectionOperators();
OperatorList GetLinearAttentionOperators();
OperatorList GetLogicOperators();
OperatorList GetLossOperators();
OperatorList GetMatrixOperators();
OperatorList GetMicrosoftAttentionOperators();
OperatorList GetMicrosoftExpertOperators();
OperatorList GetMicrosoftFusedOperators();
OperatorList GetMicrosoftQuantizationOperators();
OperatorList GetMicrosoftRecurrentOperators();
OperatorList GetMicrosoftStringOperators();
OperatorList GetNgramOperators();
OperatorList GetNormalizationOperators();
OperatorList GetBitPackingOperators();
OperatorList GetPoolingOperators();
OperatorList GetPreviewAttentionOperators();
OperatorList GetQuantizationOperators();
OperatorList GetRecurrentOperators();
OperatorList GetReductionOperators();
OperatorList GetUnsupportedOperators();
OperatorList GetResizeOperators();
OperatorList GetSamplingOperators();
OperatorList GetScatterOperators();
OperatorList GetSequenceOperators();
OperatorList GetShapeOperators();
OperatorList GetSignalOperators();
OperatorList GetStringOperators();
OperatorList GetTrainingOperators();

// Defined in ml/.
OperatorList GetFeatureOperators();
OperatorList GetLinearModelOperators();
OperatorList GetTreeOperators();

std::span<const OperatorGroup> GetOperatorGroups() {
  static const OperatorGroup kGroups[] = {
      {"", "Arithmetic", GetArithmeticOperators()},
      {"", "Activations", GetActivationOperators()},
      {"", "Comparisons, logic and bits", GetLogicOperators()},
      {"", "Constants and casts", GetConstantOperators()},
      {"", "Reductions", GetReductionOperators()},
      {"", "Matrices", GetMatrixOperators()},
      {"", "Normalisation", GetNormalizationOperators()},
      {"", "Shapes", GetShapeOperators()},
      {"", "Indexing", GetIndexingOperators()},
      {"", "Data-dependent sizes", GetSelectionOperators()},
      {"", "Scattering", GetScatterOperators()},
      {"", "Convolution", GetConvolutionOperators()},
      {"", "Pooling", GetPoolingOperators()},
      {"", "Resizing", GetResizeOperators()},
      {"", "Image sampling", GetSamplingOperators()},
      {"", "Signals", GetSignalOperators()},
      {"", "N-grams", GetNgramOperators()},
      {"", "Strings, only in the engine", GetStringOperators()},
      {"", "Recurrent layers", GetRecurrentOperators()},
      {"", "Attention", GetAttentionOperators()},
      {"", "Linear attention", GetLinearAttentionOperators()},
      {"", "Quantisation", GetQuantizationOperators()},
      {"", "Bit packing", GetBitPackingOperators()},
      {"", "Losses", GetLossOperators()},
      {"", "Control flow", GetControlFlowOperators()},
      {"", "Sequences and optionals", GetSequenceOperators()},
      {"", "Unsupported", GetUnsupportedOperators()},
      {"ai.onnx.preview", "Attention", GetPreviewAttentionOperators()},
      {"com.microsoft", "Fused layers", GetMicrosoftFusedOperators()},
      {"com.microsoft", "Attention", GetMicrosoftAttentionOperators()},
      {"com.microsoft", "Quantisation", GetMicrosoftQuantizationOperators()},
      {"com.microsoft", "Recurrent layers", GetMicrosoftRecurrentOperators()},
      {"com.microsoft", "Mixture of experts", GetMicrosoftExpertOperators()},
      {"com.microsoft", "Strings, only in the engine", GetMicrosoftStringOperators()},
      {"ai.onnx.ml", "Tree ensembles", GetTreeOperators()},
      {"ai.onnx.ml", "Linear models and support vector machines", GetLinearModelOperators()},
      {"ai.onnx.ml", "Features and labels", GetFeatureOperators()},
      {"ai.onnx.preview.training", "Training", GetTrainingOperators()},
  };
  return kGroups;
}

namespace {

using Key = std::pair<std::string_view, std::string_view>;
using OperatorIndex = absl::flat_hash_map<Key, std::vector<const Operator*>>;

OperatorIndex BuildOperatorIndex() {
  OperatorIndex index;
  for (const OperatorGroup& group : GetOperatorGroups()) {
    for (const Operator& entry : group.operators)
      index[Key(group.domain, entry.name)].push_back(&entry);
  }
  return index;
}

}  // namespace

int64_t GetLatestOpset(std::string_view domain) {
  if (domain.empty()) return 29;
  if (domain == "ai.onnx.ml") return 5;
  return domain == "com.microsoft" || domain.starts_with("ai.onnx.preview") ? 1 : 0;
}

const Operator& FindOperator(std::string_view domain, std::string_view name, int64_t opset) {
  static const OperatorIndex kIndex = BuildOperatorIndex();
  const std::string quoted_domain = Quoted(domain.empty() ? "ai.onnx" : domain);
  const auto entries = kIndex.find(Key(domain, name));
  if (domain == "com.microsoft.nchwc") {
    ThrowUnsupported(
        "ONNX Runtime has converted this node to a CPU-specific NCHWc layout; import the original "
        "model, or save the optimised model with ORT_ENABLE_EXTENDED");
  }
  if (entries == kIndex.end()) {
    ThrowUnsupported(
        "this operator of domain {} is not supported; export the model with standard operators "
        "instead",
        quoted_domain);
  }
  if (opset > GetLatestOpset(domain)) {
    ThrowUnsupported(
        "opset {} of domain {} may have changed this operator: the known opsets are 1 to {}; "
        "export the model with a known opset",
        opset, quoted_domain, GetLatestOpset(domain));
  }
  const Operator* found = nullptr;
  for (const Operator* entry : entries->second) {
    if (entry->since_version <= opset &&
        (found == nullptr || entry->since_version > found->since_version))
      found = entry;
  }
  if (found == nullptr) {
    ThrowInvalidInput(
        "this operator is not defined in opset {} of domain {}; it was introduced in opset {}",
        opset, quoted_domain, entries->second[0]->since_version);
  }
  if (found->unsupported_reason != nullptr) ThrowUnsupported("{}", found->unsupported_reason);
  return *found;
}

}  // namespace oi::ops
