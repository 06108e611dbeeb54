// The config file of ONNX Runtime's reduced builds: lines of `domain;since_version;Op,Op`. Each
// operator that supports type reduction is followed by a JSON object of its required types.
#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "api/exceptions.h"
#include "api/inspection/type_names.h"
#include "api/internal_state.h"
#include "base/error.h"
#include "importer/node_resolver.h"
#include "operations/operator_table.h"

namespace onnx_import {
namespace {

using OperatorName = std::pair<std::string, std::string>;  // (domain, op_type)

// The indexes of the inputs and outputs whose types select the kernels of `operators`.
struct TypeReductionRule {
  const char* domain;
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  const char* operators;
  bool is_combined = false;  // Whether each kernel is registered for a tuple of types.
};

std::map<OperatorName, TypeReductionRule> MakeTypeReductionRules() {
  const std::vector<TypeReductionRule> rules = {
      {"",
       {0},
       {},
       "Abs Add ArgMax ArgMin AveragePool BatchNormalization BitShift Ceil Clip Concat Conv CumSum "
       "DequantizeLinear Div Equal Exp Expand Floor Gemm Greater IsNaN Less Log LogSoftmax "
       "LpNormalization MatMul Max MaxPool Mean Min Mul Neg NonZero Pad QLinearConv QLinearMatMul "
       "Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean "
       "ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Resize ReverseSequence RoiAlign Round "
       "Scatter ScatterElements ScatterND Shrink Sigmoid Sign Sin Softmax Split SplitToSequence "
       "Sqrt Sub Sum Tanh TopK Transpose Unique"},
      {"", {0}, {0}, "Cast"},
      {"", {0, 1}, {}, "Gather GatherElements Pow Slice"},
      {"", {1}, {}, "Where"},
      {"",
       {},
       {0},
       "ConstantOfShape DynamicQuantizeLinear Multinomial QuantizeLinear RandomNormal "
       "RandomNormalLike RandomUniform RandomUniformLike"},
      {"", {0, 2, 1}, {}, "OneHot", true},
      {"com.microsoft", {0}, {}, "QLinearAdd QLinearConv QLinearMul"},
      {"com.microsoft", {0, 1}, {0}, "GatherPacked"}};
  std::map<OperatorName, TypeReductionRule> rules_by_operator;
  for (const TypeReductionRule& rule : rules) {
    for (const auto name : absl::StrSplit(rule.operators, ' ')) {
      rules_by_operator[{rule.domain, std::string(name)}] = rule;
    }
  }
  return rules_by_operator;
}

using TypesByIndex = std::map<size_t, std::set<std::string>>;

// The type names are quoted as JSON strings.
struct TypeUse {
  TypesByIndex inputs;
  TypesByIndex outputs;
  std::set<std::string> combinations;
  bool complete = true;  // If false, no types are listed, which requests all of them.
};

std::string ToJson(const TypeUse& use) {
  if (!use.complete) return "";
  if (!use.combinations.empty())
    return R"({"custom": [)" + absl::StrJoin(use.combinations, ", ") + "]}";
  const auto append = [](std::string* text, const TypesByIndex::value_type& entry) {
    absl::StrAppend(text, "\"", entry.first, "\": [", absl::StrJoin(entry.second, ", "), "]");
  };
  std::vector<std::string> members;
  if (!use.inputs.empty())
    members.push_back(R"("inputs": {)" + absl::StrJoin(use.inputs, ", ", append) + "}");
  if (!use.outputs.empty())
    members.push_back(R"("outputs": {)" + absl::StrJoin(use.outputs, ", ", append) + "}");
  return "{" + absl::StrJoin(members, ", ") + "}";
}

// Replaces special characters, since the format cannot escape its separators.
std::string SanitizeName(std::string name) {
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '.'; }, '_');
  return name;
}

class RequirementCollector {
 public:
  RequirementCollector(const oi::Model& model, const oi::InferredTypes& inferred) : model_(model) {
    for (const auto& function : model.functions)
      functions_.emplace(function.domain, function.body.name);
    Scope main;
    for (const auto& [name, port] : inferred)
      main.Define(name, MakeOnnxTensorType(port.element, {}));
    Add(model.graph, nullptr, main);
    for (const oi::OnnxFunction& function : model.functions) Add(function.body, &function, {});
  }

  std::string FormatConfig() const {
    std::map<std::pair<std::string, int64_t>, std::vector<std::string>> lines;
    for (const auto& [name, version] : required_) {
      const auto use = uses_.find(name);
      lines[{SanitizeName(FormatDomain(name.first)), version}].push_back(
          SanitizeName(name.second) + (use == uses_.end() ? "" : ToJson(use->second)));
    }
    std::string text;
    for (const auto& [key, names] : lines) {
      absl::StrAppend(&text, key.first, ";", key.second, ";", absl::StrJoin(names, ","), "\n");
    }
    return text;
  }

 private:
  struct Scope {
    const Scope* outer = nullptr;
    std::map<std::string, std::string> types;

    // Records the element type for a sequence.
    void Define(const std::string& name, const oi::OnnxType& type) {
      const bool is_sequence =
          type.kind == oi::OnnxType::Kind::kSequence && !type.contained_types.empty();
      const std::string type_name = FormatCppType(is_sequence ? type.contained_types[0] : type);
      if (!type_name.empty()) types[name] = "\"" + type_name + "\"";
    }

    std::string FindType(const std::string& name) const {
      if (types.contains(name)) return types.at(name);
      return outer == nullptr ? "" : outer->FindType(name);
    }
  };

  void Add(const oi::OnnxGraph& graph, const oi::OnnxFunction* function, Scope scope) {
    for (const auto* variables : {&graph.inputs, &graph.outputs, &graph.value_infos}) {
      for (const auto& [name, type] : *variables) scope.Define(name, type);
    }
    for (const oi::OnnxTensor& tensor : graph.initializers) {
      if (tensor.error_message.empty())
        scope.Define(tensor.name, MakeOnnxTensorType(tensor.element, {}));
    }
    for (const oi::OnnxNode& node : graph.nodes) {
      Add(node, GetNodeOpset(model_, node, function), scope);
      for (const oi::OnnxAttribute& attribute : node.attributes) {
        for (const auto& subgraph : attribute.graphs) Add(*subgraph, function, {&scope});
      }
    }
  }

  void Add(const oi::OnnxNode& node, int64_t opset, const Scope& scope) {
    const OperatorName name = {node.domain, node.op};
    if (functions_.contains(name)) return;
    required_.emplace(
        name, node.version.value_or(oi::ops::GetOperatorVersion(node.domain, node.op, opset)));
    if (!rules_.contains(name)) return;

    const TypeReductionRule& rule = rules_.at(name);
    TypeUse& use = uses_[name];
    std::vector<std::string> types;
    const auto record_type = [&](const std::vector<std::string>& values, size_t index,
                                 TypesByIndex& seen) {
      if (index >= values.size()) return;
      seen[index].insert(types.emplace_back(scope.FindType(values[index])));
      use.complete &= !types.back().empty();
    };
    for (const size_t index : rule.inputs) record_type(node.inputs, index, use.inputs);
    for (const size_t index : rule.outputs) record_type(node.outputs, index, use.outputs);
    if (rule.is_combined) use.combinations.insert("[" + absl::StrJoin(types, ", ") + "]");
  }

  const oi::Model& model_;
  std::map<OperatorName, TypeReductionRule> rules_ = MakeTypeReductionRules();
  std::set<OperatorName> functions_;
  std::set<std::pair<OperatorName, int64_t>> required_;
  std::map<OperatorName, TypeUse> uses_;
};

}  // namespace

Result<std::string> ModelFile::ListRequiredOperators(const Options& options) const {
  return CatchExceptions(state_->error_context, [&] {
    if (state_->onnx() == nullptr) {
      oi::ThrowInvalidInput("a manifest has no ONNX operators; pass the ONNX model instead");
    }
    oi::InferredTypes inferred;
    // Ignores import errors: a model that does not import is the one that needs ONNX Runtime.
    std::ignore = CatchExceptions("", [&] { ImportProgram(*state_, options, &inferred); });
    return RequirementCollector(*state_->onnx(), inferred).FormatConfig();
  });
}

}  // namespace onnx_import
