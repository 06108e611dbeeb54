// Finds the loop axes that need to cover only a window of the tokens, if all other tokens have zero
// weight in the masked layers.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "engine/padding/masked_layers.h"

namespace oi {

// Bit i represents axis or dimension i.
using AxisSet = uint64_t;
inline AxisSet MakeAxisSet(int axis) { return AxisSet{1} << axis; }

// A gather with a scalar index, or a view, that reads one token of its first operand.
struct TokenRead {
  int dimension = 0;  // Of the operand.
  NodeId index = kNoNode;
  int64_t constant_index = 0;  // Used if there is no `index`.
};

class TokenAxes {
 public:
  // The nodes that `full_nodes` depend on are computed for all tokens, as are the cheap ones.
  TokenAxes(const BoundedProgram& bounded, const MaskedLayers& layers,
            std::span<const NodeId> full_nodes);

  // The loop axes of `id` that cover only the window.
  AxisSet GetLoopAxes(NodeId id) const { return loop_axes_[id]; }
  AxisSet GetDimensions(NodeId id) const {
    return loop_axes_[id] & (MakeAxisSet(graph_[id].rank()) - 1);
  }

  // The dimensions of an operand of `id` that are indexed by GetLoopAxes(id).
  AxisSet MapToOperand(NodeId id, size_t operand_index) const;

  // Whether `id` must be computed before the window is known.
  bool IsComputedFirst(NodeId id) const { return is_computed_first_[id]; }

  // The window must contain the tokens that these read, and those with a non-zero weight in these.
  const std::map<NodeId, TokenRead>& token_reads() const { return token_reads_; }
  const std::set<NodeId>& weighted_nodes() const { return weighted_nodes_; }

 private:
  void VisitNode(NodeId id);
  AxisSet FindRestrictableDimensions(NodeId id) const;
  void RestrictKeys(NodeId id, const AttentionLayer& layer);
  void RestrictWeightedTokens(NodeId id);
  std::optional<TokenRead> MatchTokenRead(NodeId id) const;

  const BoundedProgram& bounded_;
  const Graph& graph_;
  const MaskedLayers& layers_;
  std::vector<bool> is_computed_first_;
  std::vector<std::optional<AxisSet>>
      demands_;  // The dimensions that all users read in the window.
  std::vector<AxisSet> loop_axes_;
  std::map<NodeId, TokenRead> token_reads_;
  std::set<NodeId> weighted_nodes_;
};

}  // namespace oi
