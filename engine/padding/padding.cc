#include "engine/padding/padding.h"

#include <algorithm>
#include <utility>

#include "engine/padding/window_restriction.h"
#include "expression/cost_model.h"

namespace oi {
namespace {

// In multiply-adds per document.
constexpr double kMinSkippableWork = 1 << 18;

// Token indexes are computed in float, which is exact up to 2^24.
constexpr int64_t kMaxTokenCount = 1 << 23;

bool IsProfitable(const Graph& graph, std::span<const NodeId> nodes, const TokenAxes& axes) {
  double total = 0;
  double skippable = 0;
  for (const NodeId id : nodes) {
    if (graph[id].As<ContractOp>() == nullptr || graph[id].stage != Stage::kDocument) continue;
    total += EstimateCost(graph[id]);
    if (axes.GetLoopAxes(id) != 0) skippable += EstimateCost(graph[id]);
  }
  return skippable >= std::max(kMinSkippableWork, total / 4);
}

// Removes the padding masks and token weights whose values have no finite bound. Returns whether a
// padding mask remains.
bool RemoveUnboundedLayers(MaskedLayers& layers, const MagnitudeAnalysis& magnitudes) {
  std::erase_if(layers.weighted, [&](const auto& entry) {
    return magnitudes.GetMaxMagnitude(entry.second.tokens.node) == kInfinity;
  });
  bool has_mask = false;
  for (auto& [id, layer] : layers.attention) {
    if (magnitudes.GetMaxMagnitude(id) == kInfinity) layer.padding_mask.reset();
    has_mask |= layer.padding_mask.has_value();
  }
  return has_mask;
}

}  // namespace

std::optional<BoundedProgram> SkipMaskedTokens(const BoundedProgram& bounded, SimdTarget simd) {
  const Graph& graph = bounded.graph();
  const std::vector<NodeId> nodes = bounded.FindLiveNodes();
  const auto fits_axis_set = [&](NodeId id) { return graph[id].GetLoopShape().size() < 64; };
  MaskedLayers layers = FindMaskedLayers(bounded);
  if (layers.token_count == 0 || layers.token_count > kMaxTokenCount ||
      !std::ranges::all_of(nodes, fits_axis_set)) {
    return std::nullopt;
  }
  // The magnitude analysis scans all weights, so first check that the best case saves enough work.
  if (!IsProfitable(graph, nodes, TokenAxes(bounded, layers, {}))) return std::nullopt;
  const MagnitudeAnalysis magnitudes(graph, layers, simd);
  if (!RemoveUnboundedLayers(layers, magnitudes)) return std::nullopt;
  const TokenAxes axes(bounded, layers, magnitudes.assumed_nodes());
  if (!IsProfitable(graph, nodes, axes)) return std::nullopt;

  ProgramCopier copier(bounded.program, bounded.extents);
  for (const NodeId id : nodes) {
    if (axes.IsComputedFirst(id)) copier.CopyNode(id);
  }
  const TokenWindow window = BuildTokenWindow(graph, layers, axes, magnitudes, copier);
  if (window.count.stage() != Stage::kDocument) return std::nullopt;
  return RestrictToWindow(bounded, layers, axes, window, std::move(copier));
}

}  // namespace oi
