#include "expression/cost_model.h"

#include <algorithm>
#include <cmath>

namespace oi {
namespace {

// Estimates the operation count of a node, with one overload for each node kind.
struct CostEstimator {
  double operator()(const InputOp&) const { return 0; }
  double operator()(const ConstantOp&) const { return 0; }
  double operator()(const StridedViewOp&) const { return 0; }

  double operator()(const ElementwiseOp&) const { return iteration_count; }
  double operator()(const ReduceOp&) const { return iteration_count; }
  double operator()(const ContractOp&) const { return iteration_count; }
  double operator()(const GatherOp&) const { return iteration_count; }
  double operator()(const ConcatOp&) const { return iteration_count; }
  double operator()(const SortRankOp&) const { return iteration_count; }

  double operator()(const ForestOp& op) const {
    const auto tree_count = static_cast<double>(op.forest->trees.size());
    const auto split_count = static_cast<double>(op.forest->splits.size());
    const double depth = 1 + std::log2(1 + split_count / std::max(tree_count, 1.));
    return std::round(iteration_count / op.forest->target_count * tree_count * depth);
  }

  double iteration_count;  // The product of the node's loop sizes.
};

}  // namespace

double EstimateCost(const Node& node) {
  if (node.stage == Stage::kConstant) return 0;
  double iteration_count = 1;
  for (const int64_t size : node.GetLoopShape()) iteration_count *= static_cast<double>(size);
  return std::visit(CostEstimator{iteration_count}, node.op);
}

}  // namespace oi
