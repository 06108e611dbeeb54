#include "engine/padding/banded_masks.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "engine/steps/matmul/attention_patterns.h"
#include "engine/steps/matmul/band_matrix.h"
#include "expression/axis_map.h"
#include "expression/builder.h"
#include "expression/patterns.h"

namespace oi {
namespace {

// Bounds the size of a mask's expression tree.
constexpr int kMaxMaskNodes = 64;

// All operands are indexed by the dimensions of the mask.
class MaskSplitter {
 public:
  MaskSplitter(const Graph& graph, NodeId id, int key_dimension)
      : graph_(graph),
        id_(id),
        query_dimension_(1 - key_dimension),
        key_dimension_(key_dimension) {}

  bool TryMatch() {
    starts_ = {1 - graph_[id_].shape[query_dimension_]};
    return MatchTree({id_, {0, 1}}) && starts_.size() > 1 &&
           starts_.size() <= BandedMask::kMaxSegmentCount;
  }

  NodeId BuildGather(ProgramCopier& copier) const {
    const Node& mask = graph_[id_];
    const int64_t query_count = mask.shape[query_dimension_];
    const int64_t key_count = mask.shape[key_dimension_];
    Graph& graph = copier.graph();
    graph.origin_tracker().set_current(mask.origin);
    const Expr table =
        Materialize(Broadcast(BuildTable({id_, {0, 1}}, copier), {std::ssize(starts_), key_count}));

    std::vector<double> segments;
    for (int64_t diagonal = 1 - query_count; diagonal < key_count; ++diagonal) {
      segments.push_back(segments.empty() ? 0
                                          : segments.back() + (starts_.contains(diagonal) ? 1 : 0));
    }
    const Expr indexes = MakeAffineView(
        Constant(graph, Array::FromValues(CellType::kFloat, {std::ssize(segments)}, segments)),
        {query_count, key_count}, {{query_count - 1, {-1, 1}}});
    Operand index_operand{indexes.id(), Axes(2)};
    index_operand.axes[indexes.dimensions()[0]] = query_dimension_;
    index_operand.axes[indexes.dimensions()[1]] = key_dimension_;
    return copier.AddNode(
        {.op = GatherOp{},
         .cell = table.cell(),
         .shape = mask.shape,
         .operands = {{table.id(), {Operand::kIndexed, key_dimension_}}, index_operand},
         .range = mask.range,
         .stage = mask.stage});
  }

 private:
  // Adds the first diagonal of each segment of the band matrices in `x` to `starts_`.
  bool MatchTree(const Operand& x) {
    if (++node_count_ > kMaxMaskNodes) return false;
    if (!HasAxis(x, query_dimension_)) return true;
    if (const auto segments = FindBandSegments(graph_, x, query_dimension_, key_dimension_)) {
      for (const BandSegment& segment : *segments) starts_.insert(segment.first_diagonal);
      return true;
    }
    return graph_[x.node].As<ElementwiseOp>() != nullptr &&
           std::ranges::all_of(ComposeOperands(graph_, x),
                               [&](const Operand& operand) { return MatchTree(operand); });
  }

  // Returns the values of `x`, in a shape that broadcasts to [segment, key].
  Expr BuildTable(const Operand& x, ProgramCopier& copier) const {
    Graph& graph = copier.graph();
    if (!HasAxis(x, query_dimension_)) return {graph, copier.GetCopy(x.node)};
    if (const auto segments = FindBandSegments(graph_, x, query_dimension_, key_dimension_)) {
      std::vector<double> values;
      for (const int64_t start : starts_) {
        const auto next =
            std::ranges::upper_bound(*segments, start, {}, &BandSegment::first_diagonal);
        values.push_back(std::prev(next)->value);
      }
      return Constant(graph,
                      Array::FromValues(graph_[x.node].cell, {std::ssize(values), 1}, values));
    }
    std::vector<Expr> operands;
    for (const Operand& operand : ComposeOperands(graph_, x)) {
      operands.push_back(BuildTable(operand, copier));
    }
    return Apply(graph_[x.node].As<ElementwiseOp>()->op, graph_[x.node].cell, std::move(operands));
  }

  const Graph& graph_;
  NodeId id_;
  int query_dimension_;
  int key_dimension_;
  std::set<int64_t> starts_;
  int node_count_ = 0;
};

// If `mask` selects by key between a view of a constant bias and a value that absorbs the bias when
// added to it, returns the index of the bias operand.
std::optional<size_t> MatchMaskedBias(const Graph& graph, const Operand& mask, int key_axis) {
  const Node& node = graph[mask.node];
  if (!node.Is(ScalarOp::kSelect) || node.cell != CellType::kFloat ||
      ComposeOperands(graph, mask)[0].axes != Axes{key_axis}) {
    return std::nullopt;
  }
  const size_t bias_index = node.operands[1].axes.empty() ? 2 : 1;
  const Node& bias = graph[node.operands[bias_index].node];
  const std::optional<double> fill = MatchScalarConstant(graph[node.operands[3 - bias_index].node]);
  if (!fill || bias.As<StridedViewOp>() == nullptr || bias.rank() != node.rank())
    return std::nullopt;
  const auto* cells = graph[bias.operands[0].node].As<ConstantOp>();
  const auto is_absorbed = [&](double cell) { return std::abs(cell) * 0x1p26 < std::abs(*fill); };
  if (cells == nullptr || !std::ranges::all_of(cells->value.ToDoubles(), is_absorbed)) {
    return std::nullopt;
  }
  return bias_index;
}

NodeId BuildBiasPlusMask(Node select, size_t bias_index, ProgramCopier& copier) {
  Graph& graph = copier.graph();
  graph.origin_tracker().set_current(select.origin);
  std::vector<Expr> operands;
  for (const Operand& operand : select.operands) operands.emplace_back(graph, operand.node);
  operands[bias_index] = Number(graph, 0);
  const Expr key_mask =
      Materialize(Apply(ScalarOp::kSelect, CellType::kFloat, std::move(operands)));
  select.op = ElementwiseOp{ScalarOp::kAdd};
  select.operands = {select.operands[bias_index], {key_mask.id(), select.operands[0].axes}};
  return copier.AddNode(std::move(select));
}

}  // namespace

std::optional<BoundedProgram> SplitBandedMasks(const BoundedProgram& bounded) {
  const Graph& graph = bounded.graph();
  const std::vector<NodeId> nodes = bounded.FindLiveNodes();
  std::map<NodeId, MaskSplitter> splitters;
  std::map<NodeId, size_t> bias_indexes;
  for (const NodeId id : nodes) {
    const std::optional<AttentionPattern> pattern = MatchAttention(graph, bounded.extents, id);
    if (!pattern) continue;
    for (const LogitPattern::Mask& mask : pattern->logits.masks) {
      const auto& [node, axes] = mask.operand;
      if (axes.size() < 2 || graph[node].stage == Stage::kConstant) continue;
      if (axes.size() > 2) {
        const std::optional<size_t> index = MatchMaskedBias(graph, mask.operand, graph[id].rank());
        if (index) bias_indexes.emplace(node, *index);
        continue;
      }
      MaskSplitter splitter(graph, node, axes[0] == graph[id].rank() ? 0 : 1);
      if (splitter.TryMatch()) splitters.emplace(node, std::move(splitter));
    }
  }
  if (splitters.empty() && bias_indexes.empty()) return std::nullopt;

  ProgramCopier copier(bounded.program, bounded.extents);
  for (const NodeId id : nodes) {
    if (const auto found = splitters.find(id); found != splitters.end()) {
      copier.SetCopy(id, found->second.BuildGather(copier));
    } else if (bias_indexes.contains(id)) {
      copier.SetCopy(id, BuildBiasPlusMask(copier.RemapNode(graph[id]), bias_indexes[id], copier));
    } else {
      copier.CopyNode(id);
    }
  }
  return std::move(copier).Finish();
}

}  // namespace oi
