#pragma once

#include <bit>
#include <cstdint>
#include <unordered_map>

#include "expression/node.h"

namespace oi {

// Memoizes the builder's ConstantOp nodes. Each lookup returns a slot that is kNoNode until the
// caller fills it, and that stays valid across other lookups.
class ConstantCache {
 public:
  // The slot for the scalar constant `value`. A hit avoids building a node just to look it up.
  NodeId& GetScalarSlot(double value) {
    return scalars_.try_emplace(std::bit_cast<uint64_t>(value), kNoNode).first->second;
  }

  // The slot for the result of folding the node `id`. A hit avoids folding the same weights again.
  NodeId& GetFoldedSlot(NodeId id) { return folded_.try_emplace(id, kNoNode).first->second; }

  // The slot for [0, 1, ..., size - 1]. Large constants are compared by address, so without it
  // equal masks would be distinct nodes.
  NodeId& GetIotaSlot(int64_t size) { return iotas_.try_emplace(size, kNoNode).first->second; }

 private:
  std::unordered_map<uint64_t, NodeId> scalars_;  // Keyed by bit pattern, so 0 and -0 differ.
  std::unordered_map<NodeId, NodeId> folded_;
  std::unordered_map<int64_t, NodeId> iotas_;
};

}  // namespace oi
