// Matches contractions of 8-bit integers, and the surrounding nodes that their step can fuse.
#include <algorithm>
#include <utility>

#include "engine/steps/matmul.h"
#include "engine/steps/matmul/compressed_weights.h"
#include "engine/steps/matmul/quantized_gemm_step.h"
#include "expression/axis_map.h"
#include "expression/expr.h"

namespace oi {
namespace {

using enum ScalarOp;

// Narrower results are faster as float dot products.
constexpr int64_t kMinColumnCount = 4;

bool IsIntegerInRange(const Node& node, double low, double high) {
  return node.range.integral && node.range.IsWithin(low, high);
}

bool IsFloatScalar(const Graph& graph, const Operand& operand) {
  return operand.axes.empty() && graph[operand.node].cell != CellType::kDouble;
}

// If `id` is a float `op` of an untransposed array (operand `array_index`) and a scalar, replaces
// `id` by the array and returns the scalar. Otherwise returns kNoNode.
NodeId PeelScalarOperand(const Graph& graph, NodeId& id, ScalarOp op, size_t array_index,
                         std::vector<NodeId>& intermediates) {
  const Node& node = graph[id];
  if (!node.Is(op) || node.cell != CellType::kFloat) return kNoNode;
  const Operand& array = node.operands[array_index];
  const Operand& scalar = node.operands[1 - array_index];
  if (!IsFloatScalar(graph, scalar) || !std::ranges::is_sorted(array.axes) ||
      graph[array.node].cell == CellType::kDouble) {
    return kNoNode;
  }
  intermediates.push_back(std::exchange(id, array.node));
  return scalar.node;
}

// Sets the clamp bounds. Returns whether `quantized` and the zero point span at most 256 integers.
bool SetQuantizedRange(const Graph& graph, const ValueRange& quantized,
                       QuantizedMatMulPattern& pattern) {
  const ValueRange zero_point = pattern.zero_point == kNoNode ? ValueRange{0, 0, true, false}
                                                              : graph[pattern.zero_point].range;
  const ValueRange combined = UnionRanges(quantized, zero_point);
  pattern.low = quantized.low;
  pattern.high = quantized.high;
  return combined.integral && combined.IsWithin(-255, 255) && combined.high - combined.low <= 255;
}

// Fuses min(max(low, round(x / divisor) + shift), high), where `divisor` and `shift` are optional.
void MatchQuantization(const Graph& graph, QuantizedMatMulPattern& pattern) {
  QuantizedMatMulPattern fused = pattern;
  std::vector<NodeId>& intermediates = fused.epilogue.intermediates;
  const NodeId high = PeelScalarOperand(graph, fused.x, kMin, 0, intermediates);
  const NodeId low =
      high == kNoNode ? kNoNode : PeelScalarOperand(graph, fused.x, kMax, 1, intermediates);
  if (low == kNoNode || graph[low].stage != Stage::kConstant ||
      graph[high].stage != Stage::kConstant ||
      !SetQuantizedRange(graph, UnionRanges(graph[low].range, graph[high].range), fused) ||
      graph[low].range.low > graph[high].range.low) {
    return;
  }
  fused.shift = PeelScalarOperand(graph, fused.x, kAdd, 0, intermediates);
  const Node& rounded = graph[fused.x];
  if (!rounded.Is(kRound) || !std::ranges::is_sorted(rounded.operands[0].axes) ||
      graph[rounded.operands[0].node].cell == CellType::kDouble ||
      (fused.shift != kNoNode && !graph[fused.shift].range.integral)) {
    return;
  }
  intermediates.push_back(std::exchange(fused.x, rounded.operands[0].node));
  fused.divisor = PeelScalarOperand(graph, fused.x, kDiv, 0, intermediates);
  pattern = std::move(fused);
}

// Matches the A operand as a gather or view of `quantized - zero_point`, as when only some tokens
// are multiplied. The step reads the differences, and adds the zero point back.
bool MatchSelectedDifferences(const Graph& graph, QuantizedMatMulPattern& pattern) {
  NodeId source = pattern.x;
  while (graph[source].As<GatherOp>() != nullptr || graph[source].As<StridedViewOp>() != nullptr)
    source = graph[source].operands[0].node;
  if (source == pattern.x) return false;
  QuantizedMatMulPattern matched = pattern;
  std::vector<NodeId> unused;
  matched.shift = matched.zero_point = PeelScalarOperand(graph, source, kSub, 0, unused);
  // The clamp must admit the zero point, since an index that is out of range selects 0.
  if (matched.shift == kNoNode ||
      !SetQuantizedRange(graph, UnionRanges(graph[source].range, graph[matched.shift].range),
                         matched)) {
    return false;
  }
  pattern = std::move(matched);
  return true;
}

// Matches the A operand as `quantized - zero_point`, where the zero point is optional.
bool MatchQuantizedOperand(const Graph& graph, QuantizedMatMulPattern& pattern) {
  if (MatchSelectedDifferences(graph, pattern)) return true;
  pattern.zero_point = PeelScalarOperand(graph, pattern.x, kSub, 0, pattern.epilogue.intermediates);
  if (!SetQuantizedRange(graph, graph[pattern.x].range, pattern)) return false;
  MatchQuantization(graph, pattern);
  return true;
}

// Returns the single user of `epilogue.result` if it is a float `op` with the same layout, or null.
const Node* FindFloatUser(const PlanningContext& context, const Epilogue& epilogue, ScalarOp op) {
  const NodeId id = FindFusibleUser(context, epilogue.result, CellType::kFloat);
  return id != kNoNode && context.graph()[id].Is(op) ? &context.graph()[id] : nullptr;
}

bool MatchScale(const Graph& graph, const Operand& scale, int column_axis,
                QuantizedMatMulPattern& pattern) {
  const auto is_column_scale = [&](const Operand& x) {
    return graph[x.node].stage == Stage::kConstant && graph[x.node].cell != CellType::kDouble &&
           (x.axes.empty() || x.axes == Axes{column_axis});
  };
  if (is_column_scale(scale)) {
    pattern.column_scales = scale.node;
    return true;
  }
  if (IsFloatScalar(graph, scale)) {
    pattern.scale = scale.node;
    return true;
  }
  if (!graph[scale.node].Is(kMul) || graph[scale.node].cell != CellType::kFloat) return false;
  std::vector<Operand> operands = ComposeOperands(graph, scale);
  if (is_column_scale(operands[0])) std::swap(operands[0], operands[1]);
  if (!IsFloatScalar(graph, operands[0]) || !is_column_scale(operands[1])) return false;
  pattern.scale = operands[0].node;
  pattern.column_scales = operands[1].node;
  return true;
}

// Returns whether the fused result is float, as the kernel requires.
bool MatchEpilogue(const PlanningContext& context, QuantizedMatMulPattern& pattern) {
  Epilogue& epilogue = pattern.epilogue;
  if (FindFloatUser(context, epilogue, kCast) != nullptr)
    epilogue.AppendNode(context.uses.GetSingleUser(epilogue.result));
  if (const Node* scaled = FindFloatUser(context, epilogue, kMul);
      scaled != nullptr && !pattern.has_scaled_weights) {
    const Operand* scale = GetOtherOperand(*scaled, epilogue.result);
    if (scale != nullptr && MatchScale(context.graph(), *scale, scaled->rank() - 1, pattern)) {
      epilogue.AppendNode(context.uses.GetSingleUser(epilogue.result));
    }
  }
  if (context.graph()[epilogue.result].cell != CellType::kFloat) return false;
  epilogue = ExtendEpilogue(context, std::move(epilogue), /*column_rank=*/1);
  return true;
}

// Whether the weights of a dense layer are small integers times one scale or one per column.
bool HasColumnScales(const Graph& graph, const Operand& b) {
  const auto* constant = graph[b.node].As<ConstantOp>();
  if (constant == nullptr) return false;
  const std::optional<QuantizedWeights> weights = QuantizedWeights::Match(
      constant->value.Transpose(b.axes[0] > b.axes[1] ? Axes{0, 1} : Axes{1, 0}));
  if (!weights || !weights->matrix->scales || weights->GetBlockK() < weights->weights.shape()[0])
    return false;
  const ValueRange range = InferRange(weights->GetUnscaledWeights());
  return range.integral && range.IsWithin(-255, 255);
}

std::optional<QuantizedMatMulPattern> MatchQuantizedMatMul(const PlanningContext& context,
                                                           NodeId id) {
  const Graph& graph = context.graph();
  const Node& node = graph[id];
  const size_t b_index = graph[node.operands[0].node].stage == Stage::kConstant ? 0 : 1;
  const Operand& quantized = node.operands[1 - b_index];
  const Operand& weights = node.operands[b_index];
  if (!IsDenseLayer(graph, node, quantized, weights) || node.shape.back() < kMinColumnCount ||
      node.reduced[0] > QuantizedGemmKernels::kMaxK) {
    return std::nullopt;
  }
  const std::optional<QuantizedGemmKernels> kernels = QuantizedGemmKernels::Select(context.simd);
  if (!kernels) return std::nullopt;
  QuantizedMatMulPattern pattern{.kernels = *kernels,
                                 .contraction = id,
                                 .weights = weights,
                                 .has_scaled_weights = HasColumnScales(graph, weights),
                                 .x = quantized.node,
                                 .epilogue = {.result = id}};
  if (pattern.has_scaled_weights) {
    // A QDQ model scales both operands, instead of their product.
    for (const size_t array_index : {0, 1}) {
      if (pattern.scale != kNoNode) break;
      pattern.scale =
          PeelScalarOperand(graph, pattern.x, kMul, array_index, pattern.epilogue.intermediates);
    }
  } else if (!IsIntegerInRange(graph[weights.node], -255, 255)) {
    return std::nullopt;
  }
  if (!MatchQuantizedOperand(graph, pattern) || !MatchEpilogue(context, pattern))
    return std::nullopt;
  return pattern;
}

}  // namespace

void SelectQuantizedGemmKernels(PlanningContext& context) {
  for (const NodeId id : context.uses.nodes()) {
    if (!IsUnselectedContraction(context, id)) continue;
    std::optional<QuantizedMatMulPattern> pattern = MatchQuantizedMatMul(context, id);
    if (!pattern) continue;
    KernelMatch match = MakeKernelMatch(
        pattern->epilogue,
        {pattern->x, pattern->divisor, pattern->shift, pattern->zero_point, pattern->scale});
    std::erase(match.inputs, kNoNode);
    match.allows_strided_results = true;
    match.honors_row_extent = context.graph()[id].rank() > 1;
    match.reads_packed_documents = true;
    match.build = [pattern = *std::move(pattern)](StepBuilder& builder) {
      AddQuantizedGemmStep(pattern, builder);
    };
    context.selection.AddMatch(std::move(match));
  }
}

}  // namespace oi
