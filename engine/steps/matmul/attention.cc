// Selects the attention steps.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/steps/matmul.h"
#include "engine/steps/matmul/attention_steps.h"
#include "expression/expr.h"

namespace oi {
namespace {

// The node that attention writes, with the stride of each dimension of the pattern's root.
struct AttentionDestination {
  NodeId node = kNoNode;
  Strides strides;
};

// Returns the transpose that concatenates the heads if it is the only user of `id`, and otherwise
// `id`. The transpose may merge dimensions, such as the groups and their heads.
AttentionDestination FindDestination(const PlanningContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  AttentionDestination identity{id, ComputeRowMajorStrides(node.shape)};
  const NodeId user_id = context.uses.GetSingleUser(id);
  if (user_id == kNoNode || context.selection.IsSelected(user_id)) return identity;
  const Node& user = context.graph()[user_id];
  const auto* copy = user.As<StridedViewOp>();
  if (copy == nullptr || copy->offset != 0 || user.size() != node.size()) return identity;
  const Strides user_layout = ComputeRowMajorStrides(user.shape);
  AttentionDestination transposed{user_id, Strides(node.rank())};
  int dimension = node.rank() - 1;
  for (int merged_count = 0; merged_count < user.rank() && dimension >= 0; ++merged_count) {
    const auto axis =
        std::ranges::find(copy->strides, identity.strides[dimension]) - copy->strides.begin();
    if (axis == user.rank()) return identity;
    int64_t size = 1;
    for (; size < user.shape[axis] && dimension >= 0; size *= node.shape[dimension--]) {
      transposed.strides[dimension] = user_layout[axis] * size;
    }
    if (size != user.shape[axis]) return identity;
  }
  return dimension < 0 && transposed.strides.back() == 1 ? transposed : identity;
}

// Whether the loops of `id` stay within the extent of the first dimension of `destination`.
bool HasRowExtentOf(const PlanningContext& context, NodeId id,
                    const AttentionDestination& destination) {
  const Node& node = context.graph()[destination.node];
  const auto axis = std::ranges::find(destination.strides, node.size() / node.shape[0]) -
                    destination.strides.begin();
  return axis + 1 < std::ssize(destination.strides) &&
         context.graph()[id].shape[axis] == node.shape[0] &&
         context.extents.Find(id, static_cast<int>(axis)) ==
             context.extents.Find(destination.node, 0);
}

void AddAttentionStep(const AttentionPattern& pattern, NodeId id,
                      const AttentionDestination& destination, StepBuilder& builder) {
  const Node& node = builder.graph()[id];
  const std::optional<int> query_axis = FindTiledQueryAxis(pattern, node);
  LogitPattern logits = pattern.logits;
  if (query_axis) logits.masks.clear();
  LogitLayout layout(logits, node, builder);
  layout.BindBuffer(kValues, pattern.value, builder.GetReadView(pattern.value.node));
  View result = builder.GetWriteView(destination.node);
  result.strides = destination.strides;
  layout.BindBuffer(kResult, {id, MakeAxisRange(0, node.rank())}, result);
  ApplyLoopExtents(id, 0, node.rank() - 1, builder, layout.loops);
  ApplyLoopExtents(id, node.rank(), node.rank() + 1, builder, layout.loops);

  const int64_t columns = node.shape.back();
  const int64_t query_count = node.size() / columns;
  const int64_t key_count = node.reduced[0];
  builder.AddStep(query_axis
                      ? MakeTiledAttentionStep(std::move(layout), pattern, *query_axis, builder)
                      : MakeRowAttentionStep(std::move(layout), pattern.zero_nan, builder),
                  absl::StrCat("attention ", query_count, "x", key_count, "x", columns),
                  2.0 * static_cast<double>(query_count * key_count) *
                      static_cast<double>(pattern.logits.head_size + columns));
}

}  // namespace

void SelectAttentionKernels(PlanningContext& context) {
  const Graph& graph = context.graph();
  for (const NodeId id : context.uses.nodes()) {
    std::optional<AttentionPattern> pattern = MatchAttention(graph, context.extents, id);
    if (!pattern) continue;
    // A mixture-of-experts gate with few experts is faster per block than per document.
    const Node& node = graph[id];
    if (node.rank() == 1 && CountCells(node.reduced) < 16 && context.extents.empty()) continue;
    const AttentionDestination destination = FindDestination(context, id);
    LogitPattern logits = pattern->logits;
    if (const std::optional<int> query_axis = FindTiledQueryAxis(*pattern, node)) {
      for (LogitPattern::Mask& mask : logits.masks) {
        mask.operand.node = GetTiledMaskInput(graph, mask.operand, *query_axis, node.rank());
      }
    }
    KernelMatch match = MakeKernelMatch(logits, destination.node);
    std::erase(match.inputs, kNoNode);
    if (destination.node != id) match.intermediates.push_back(id);
    match.inputs.push_back(pattern->value.node);
    match.honors_row_extent = HasRowExtentOf(context, id, destination);
    match.build = [pattern = *std::move(pattern), id, destination](StepBuilder& builder) {
      AddAttentionStep(pattern, id, destination, builder);
    };
    context.selection.AddMatch(std::move(match));
  }
}

}  // namespace oi
