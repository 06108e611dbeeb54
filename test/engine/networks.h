// Float layers for the matmul and attention tests, in the form that the importer produces.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>

#include "test/engine/harness.h"

namespace oi::networks {

inline Expr ApplyFloat(ScalarOp op, std::vector<Expr> operands) {
  return Apply(op, CellType::kFloat, std::move(operands));
}
inline Expr operator+(const Expr& a, const Expr& b) { return ApplyFloat(ScalarOp::kAdd, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return ApplyFloat(ScalarOp::kSub, {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return ApplyFloat(ScalarOp::kMul, {a, b}); }
inline Expr operator/(const Expr& a, const Expr& b) { return ApplyFloat(ScalarOp::kDiv, {a, b}); }

inline Expr MakeScalar(const Expr& x, double number) {
  return Number(x.graph(), static_cast<float>(number));
}

inline Expr MakeRandomWeights(Graph& graph, const Shape& shape) {
  return Constant(graph, MakeRandomArray(shape, graph.size()));
}

inline Expr ReduceLastAxis(Aggregator aggregator, const Expr& x) {
  return Reduce(aggregator, CellType::kFloat, x, {x.rank() - 1});
}

// [..., m, k] by [..., k, n]
inline Expr MatMul(const Expr& a, const Expr& b, CellType cell = CellType::kFloat) {
  const int reduced_axis = std::max(a.rank(), b.rank()) - 1;
  return Squeeze(
      Contract(cell, Unsqueeze(a, {a.rank()}), Unsqueeze(b, {b.rank() - 2}), {reduced_axis}),
      {reduced_axis});
}

inline Expr Linear(const Expr& x, int64_t width) {
  const Expr weights = MakeRandomWeights(x.graph(), {x.shape().back(), width});
  return MatMul(x, weights * MakeScalar(x, 1 / std::sqrt(x.shape().back()))) +
         MakeRandomWeights(x.graph(), {width});
}

inline Expr Softmax(const Expr& x) {
  const Expr e = ApplyFloat(ScalarOp::kExp, {x - ReduceLastAxis(Aggregator::kMax, x)});
  return e / ReduceLastAxis(Aggregator::kSum, e);
}

inline Expr LayerNorm(const Expr& x) {
  const Expr centered = x - ReduceLastAxis(Aggregator::kAvg, x);
  const Expr variance = ReduceLastAxis(Aggregator::kAvg, centered * centered);
  return centered / ApplyFloat(ScalarOp::kSqrt, {variance + MakeScalar(x, 1e-5)});
}

// Returns the number of steps whose profile label starts with `prefix`.
inline int64_t CountSteps(const Program& program, const std::string& prefix) {
  return std::ranges::count_if(GetKernelLabels(program),
                               [&](const std::string& name) { return name.starts_with(prefix); });
}

}  // namespace oi::networks
