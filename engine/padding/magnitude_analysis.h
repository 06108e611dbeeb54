// Bounds the magnitudes of the values in an encoder, for arbitrary tokens. It extends interval
// arithmetic with L2 norm bounds through weight matrices, normalisation and attention.
#pragma once

#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/padding/masked_layers.h"
#include "engine/simd.h"

namespace oi {

class MagnitudeAnalysis {
 public:
  // The bounds are valid if |x| <= kAssumedMagnitude for every cell x of assumed_nodes(), and the
  // maximum of each padding mask is in [-kMaskTolerance, kMaskTolerance].
  static constexpr double kAssumedMagnitude = 1e6;
  static constexpr double kMaskTolerance = 1;

  MagnitudeAnalysis(const Graph& graph, const MaskedLayers& layers, SimdTarget simd);

  // Inputs, and gathers from tables that are too large to scan at load time.
  std::span<const NodeId> assumed_nodes() const { return assumed_nodes_; }

  // Bounds the cells of a query, key, value or pooled node. Infinite if a cell may be NaN.
  double GetMaxMagnitude(NodeId id) const;

  // Bounds the magnitude of the logits, including all masks except the padding mask.
  double ComputeMaxLogit(const AttentionLayer& layer) const;

 private:
  struct Bound {
    ValueRange range;
    double row_norm = kInfinity;       // Bounds the L2 norm along the last dimension.
    double spectral_norm = kInfinity;  // Bounds the spectral norm of a constant matrix.
  };

  struct BoundVisitor;

  std::vector<NodeId> GetBoundSources(NodeId id) const;
  void MarkProjection(NodeId id);
  bool IsAssumed(const Node& node) const;
  double GetNormBound(const Operand& operand, int axis, int64_t size) const;
  Bound ComputeBound(NodeId id);
  Bound ComputeElementwiseBound(const Node& node) const;
  Bound ComputeContractionBound(const Node& node) const;
  Bound ComputeViewBound(const Node& node) const;

  const Graph& graph_;
  const MaskedLayers& layers_;
  SimdTarget simd_;
  std::vector<Bound> bounds_;
  std::vector<NodeId> assumed_nodes_;
  absl::flat_hash_set<NodeId> projections_;  // Query and key weights, which get a tighter bound.
};

}  // namespace oi
