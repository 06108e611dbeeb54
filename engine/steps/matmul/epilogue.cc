#include "engine/steps/matmul/epilogue.h"

#include <algorithm>
#include <utility>

#include "engine/steps/matmul/activation_matcher.h"

namespace oi {
namespace {

// An activation kernel processes several vectors of a row at once.
constexpr int64_t kMinActivationColumns = 32;

// A clamp is applied in registers, but not by the dot product kernel, which computes fewer columns.
constexpr int64_t kMinClampColumns = 16;

bool CanFuseAddend(const Graph& graph, const Node& sum, const Operand& addend, int column_rank) {
  const auto is_column = [&](int axis) { return axis >= sum.rank() - column_rank; };
  return DecayCellType(PromoteCellTypes(graph[addend.node].cell, sum.cell)) == sum.cell &&
         std::ranges::is_sorted(addend.axes) &&
         std::ranges::count_if(addend.axes, is_column) == column_rank;
}

// Matches relu(x) and max(x, 0), which propagate NaN. max(0, x) does not.
bool IsRelu(const Graph& graph, const Node& node) {
  return node.Is(ScalarOp::kRelu) ||
         (node.Is(ScalarOp::kMax) && graph[node.operands[1].node].stage == Stage::kConstant &&
          graph[node.operands[1].node].range.IsWithin(0, 0));
}

}  // namespace

bool IsUnselectedContraction(const PlanningContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  return node.As<ContractOp>() != nullptr && node.stage != Stage::kConstant &&
         !context.selection.IsSelected(id);
}

void Epilogue::AppendNode(NodeId next) { intermediates.push_back(std::exchange(result, next)); }

NodeId FindFusibleUser(const PlanningContext& context, NodeId id, CellType cell) {
  const NodeId user_id = context.uses.GetSingleUser(id);
  if (user_id == kNoNode || context.selection.IsSelected(user_id)) return kNoNode;
  const Node& node = context.graph()[id];
  const Node& user = context.graph()[user_id];
  const auto keeps_layout = [&](const Operand& operand) {
    return operand.node != id || std::ranges::is_sorted(operand.axes);
  };
  const bool is_compatible =
      user.stage == node.stage && user.cell == cell && user.shape == node.shape;
  return is_compatible && user.As<ElementwiseOp>() != nullptr &&
                 std::ranges::all_of(user.operands, keeps_layout)
             ? user_id
             : kNoNode;
}

const Operand* GetOtherOperand(const Node& node, NodeId id) {
  const Operand& other = node.operands[node.operands[0].node == id ? 1 : 0];
  return other.node == id ? nullptr : &other;
}

Epilogue ExtendEpilogue(const PlanningContext& context, Epilogue epilogue, int column_rank) {
  const Graph& graph = context.graph();
  const Node& product = graph[epilogue.result];
  const int64_t column_count =
      product.cell == CellType::kFloat && column_rank > 0 ? product.shape.back() : 0;
  while (epilogue.activation.kind == Activation::Kind::kNone) {
    const auto match =
        column_count >= kMinClampColumns ? MatchActivation(context, epilogue.result) : std::nullopt;
    if (match && (match->activation.kind == Activation::Kind::kClamp ||
                  column_count >= kMinActivationColumns)) {
      epilogue.activation = match->activation;
      for (const NodeId id : match->nodes) epilogue.AppendNode(id);
      break;
    }
    const NodeId next = FindFusibleUser(context, epilogue.result, graph[epilogue.result].cell);
    if (next == kNoNode) break;
    const Node& node = graph[next];
    if (node.Is(ScalarOp::kAdd) && epilogue.addends.size() < 2) {
      const Operand* addend = GetOtherOperand(node, epilogue.result);
      if (addend == nullptr || !CanFuseAddend(graph, node, *addend, column_rank)) break;
      epilogue.addends.push_back(*addend);
    } else if (IsRelu(graph, node)) {
      epilogue.activation.kind = Activation::Kind::kRelu;
    } else {
      break;
    }
    epilogue.AppendNode(next);
  }
  return epilogue;
}

KernelMatch MakeKernelMatch(const Epilogue& epilogue, std::vector<NodeId> operands) {
  KernelMatch match{.results = {epilogue.result},
                    .intermediates = epilogue.intermediates,
                    .inputs = std::move(operands)};
  for (const Operand& addend : epilogue.addends) match.inputs.push_back(addend.node);
  return match;
}

BoundEpilogue BindEpilogue(const Epilogue& epilogue, GemmLoops& loops, GemmLoop& documents,
                           StepBuilder& builder) {
  const Graph& graph = builder.graph();
  std::vector<View> views;
  for (const Operand& addend : epilogue.addends) {
    const View view = builder.ReadRowMajor(addend.node, graph[epilogue.result].cell);
    SetStrides(kFirstAddend + static_cast<int>(views.size()), addend, view, loops, documents);
    views.push_back(view);
  }
  return {std::move(views), epilogue.activation};
}

}  // namespace oi
