#include "importer/wide_inputs.h"

#include <algorithm>
#include <vector>

#include "operations/derived/derived_inputs.h"
#include "operations/derived/wide_integers.h"

namespace oi {
namespace {

using ops::IntegerOperatorKind;

IntegerOperatorKind ClassifyNode(const OnnxNode& node) {
  return node.domain.empty() ? ops::ClassifyIntegerOperator(node.op) : IntegerOperatorKind::kOther;
}

// Returns the initializer or the tensor of the Constant node that defines `name`, or null.
const OnnxTensor* FindLiteral(const OnnxGraph& graph, const GraphIndex& index,
                              const std::string& name) {
  const int value_id = index.FindValueId(name);
  if (value_id < 0) return nullptr;
  const GraphIndex::Source& source = index.sources()[value_id];
  if (source.initializer >= 0 && source.input < 0) return &graph.initializers[source.initializer];
  if (source.node < 0) return nullptr;
  const OnnxNode& node = graph.nodes[source.node];
  if (node.op != "Constant" || !node.domain.empty() || node.attributes.size() != 1) return nullptr;
  return node.attributes[0].tensors.empty() ? nullptr : node.attributes[0].tensors.data();
}

// Whether `node` only copies the elements of its input `operand_index`.
bool MovesOperand(const OnnxNode& node, size_t operand_index) {
  return ClassifyNode(node) == IntegerOperatorKind::kDataMovement &&
         (operand_index == 0 || node.op == "Concat");
}

// Whether each element of the result of the data movement `node` comes from a known input element.
bool HasKnownSources(const OnnxNode& node, const ops::IntermediateOperation& operation,
                     const ops::DerivedInputs& derived) {
  const bool has_indexes = node.op == "Gather" || node.op == "Slice";
  for (size_t i = 0; i < operation.input_count(); ++i) {
    for (const ops::Value& value : operation.PeekInput(i).values) {
      if (node.op == "Concat" && !derived.IsWide(value) && !derived.IsDerived(value)) return false;
      if (has_indexes && i > 0 && !value.is_constant()) return false;
    }
  }
  return true;
}

}  // namespace

std::set<std::string> FindWideInputs(const OnnxGraph& graph, const GraphIndex& index) {
  const auto is_wide_literal = [&](const std::string& name) {
    const OnnxTensor* literal = FindLiteral(graph, index, name);
    return literal != nullptr && !literal->wide_integers.empty();
  };
  std::vector<const OnnxNode*> worklist;
  for (const OnnxNode& node : graph.nodes) {
    const IntegerOperatorKind kind = ClassifyNode(node);
    if (kind == IntegerOperatorKind::kHash || node.op == "MurmurHash3" ||
        (kind == IntegerOperatorKind::kArithmetic &&
         std::ranges::any_of(node.inputs, is_wide_literal))) {
      worklist.push_back(&node);
    }
  }
  std::set<std::string> inputs;
  std::vector<bool> is_visited(index.sources().size());
  while (!worklist.empty()) {
    const OnnxNode& node = *worklist.back();
    worklist.pop_back();
    const bool moves_data = ClassifyNode(node) == IntegerOperatorKind::kDataMovement;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const int value_id = index.FindValueId(node.inputs[i]);
      if (value_id < 0 || is_visited[value_id] || (moves_data && !MovesOperand(node, i))) continue;
      is_visited[value_id] = true;
      const GraphIndex::Source& source = index.sources()[value_id];
      if (source.input >= 0) {
        const int32_t element = graph.inputs[source.input].type.element;
        if (element == static_cast<int>(ElementType::kInt64) ||
            element == static_cast<int>(ElementType::kUint64)) {
          inputs.insert(node.inputs[i]);
        }
      } else if (source.node >= 0 &&
                 ClassifyNode(graph.nodes[source.node]) >= IntegerOperatorKind::kDataMovement) {
        worklist.push_back(&graph.nodes[source.node]);
      }
    }
  }
  return inputs;
}

std::optional<ops::Value> TryLowerWideNode(const Scope& scope, const OnnxNode& node,
                                           ops::IntermediateOperation& operation) {
  const ops::DerivedInputs* derived = operation.context().derived_inputs();
  if (derived == nullptr || derived->empty()) return std::nullopt;
  const IntegerOperatorKind kind = ClassifyNode(node);
  if (kind == IntegerOperatorKind::kShape || node.op == "MurmurHash3") return std::nullopt;
  if (kind >= IntegerOperatorKind::kArithmetic) {
    std::vector<const OnnxTensor*> literals;
    for (const std::string& name : node.inputs) {
      literals.push_back(FindLiteral(scope.graph, scope.index, name));
    }
    if (auto result = ops::LowerWideIntegerOperator(node.op, operation, literals)) return result;
  }
  // The range analysis assumes exact inputs, and could otherwise fold away the only reader that
  // makes the engine test them.
  const bool keeps_exact_elements =
      kind == IntegerOperatorKind::kDataMovement && HasKnownSources(node, operation, *derived);
  for (size_t i = 0; i < operation.input_count(); ++i) {
    if (keeps_exact_elements && MovesOperand(node, i)) continue;
    for (const ops::Value& value : operation.PeekInput(i).values) {
      if (!IsInteger(value.type()) || !derived->IsWide(value)) continue;
      value.Require(1 - kMaxExactInteger, kMaxExactInteger - 1,
                    "the operator does not support an integer past 2^53");
    }
  }
  return std::nullopt;
}

}  // namespace oi
