// The elementwise operations that a GEMM kernel applies while its results are in registers or in
// the cache.
#pragma once

#include <vector>

#include "engine/kernels/gemm.h"
#include "engine/planner/planning_context.h"
#include "engine/steps/matmul/gemm_loops.h"
#include "engine/steps/matmul/gemm_partition.h"

namespace oi {

// activation(matmul + addends[0] + addends[1]), where the addends and the activation are optional.
struct Epilogue {
  NodeId result = kNoNode;
  std::vector<NodeId> intermediates;  // The contraction and the fused nodes, except `result`.
  std::vector<Operand> addends;       // Each has its dimensions in the same order as the result.
  Activation activation;

  // Makes `next` the result, and the previous result an intermediate.
  void AppendNode(NodeId next);
};

// Whether `id` is a non-constant contraction that is not part of a match.
bool IsUnselectedContraction(const PlanningContext& context, NodeId id);

// Returns the single user of `id` if it is unselected, elementwise, of type `cell`, and has the
// stage and layout of `id`. Otherwise returns kNoNode.
NodeId FindFusibleUser(const PlanningContext& context, NodeId id, CellType cell);

// Returns the operand of the binary `node` that is not `id`, or null if both are.
const Operand* GetOtherOperand(const Node& node, NodeId id);

// Extends `epilogue` as far as possible. An addend must have the last `column_rank` dimensions.
Epilogue ExtendEpilogue(const PlanningContext& context, Epilogue epilogue, int column_rank);

// Returns a match for the nodes of `epilogue`, with `build` unset.
KernelMatch MakeKernelMatch(const Epilogue& epilogue, std::vector<NodeId> operands);

// An epilogue whose addends have buffers.
struct BoundEpilogue {
  std::vector<View> addends;
  Activation activation;

  // Returns the kernel's parameters for `block`, whose rows belong to the loop `rows`.
  template <typename T>
  GemmEpilogue<T> Resolve(const Frame& frame, const GemmLoop& rows, const GemmBlock& block) const {
    // A loop over the addends would build the result in memory, and copying it from there stalls.
    const auto resolve_addend = [&](size_t i) -> Addend<T> {
      if (i >= addends.size()) return {};
      return {
          frame.GetData<const T>(addends[i]) + block.offsets[kFirstAddend + i] + block.first_column,
          rows.strides[kFirstAddend + i]};
    };
    return {{resolve_addend(0), resolve_addend(1)}, activation};
  }
};

// Also sets the strides of the addends in `loops`, whose first entries are the result's dimensions.
BoundEpilogue BindEpilogue(const Epilogue& epilogue, GemmLoops& loops, GemmLoop& documents,
                           StepBuilder& builder);

}  // namespace oi
