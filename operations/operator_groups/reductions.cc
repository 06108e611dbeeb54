// Reductions, prefix scans and TopK.
#include "expression/builder.h"
#include "operations/batch_loop.h"
#include "operations/lowering.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

Value ApplyKeepDims(Node& node, const Value& reduced, const AxisList& axes) {
  return node.Flag("keepdims", true) ? reduced : Squeeze(reduced, axes);
}

template <Value (*kFormula)(const Value&, const AxisList&), int kAxesInputSinceVersion = 18>
Value LowerReduction(Node& node) {
  const Value& x = node.Input(0);
  AxisList axes = node.IntsOrInput("axes", 1, kAxesInputSinceVersion).value_or(Shape{});
  const bool noop_with_empty_axes = node.Flag("noop_with_empty_axes");
  if (axes.axes.empty() && !noop_with_empty_axes) axes = GetAllAxes(x);
  return ApplyKeepDims(node, kFormula(x, axes), axes);
}

// For an integer type, evaluates `kFormula` in double and truncates the result.
template <Value (*kFormula)(const Value&, const AxisList&)>
Value ReduceInDouble(const Value& x, const AxisList& axes) {
  if (!IsInteger(x.type())) return kFormula(x, axes);
  return Convert(kFormula(Convert(x, ElementType::kDouble), axes), x.type());
}

Value L1(const Value& x, const AxisList& axes) { return Sum(Abs(x), axes); }
Value SumSquare(const Value& x, const AxisList& axes) { return Sum(Square(x), axes); }
Value L2(const Value& x, const AxisList& axes) { return Sqrt(SumSquare(x, axes)); }
Value LogSum(const Value& x, const AxisList& axes) { return Log(Sum(x, axes)); }

// The shift that keeps Exp from overflowing. It is 0 for an infinite maximum, which would give NaN.
Value ComputeExponentShift(const Value& max_value) {
  return Where(Abs(max_value) < kInfinity, max_value, 0);
}

Value LogSumExp(const Value& x, const AxisList& axes) {
  const Value shift = ComputeExponentShift(Max(x, axes));
  return Log(Sum(Exp(x - shift), axes)) + shift;
}

Value LogAddExp(ValueOrScalar a, ValueOrScalar b) {
  const Value shift = ComputeExponentShift(Maximum(a, b));
  return Log(Exp(a - shift) + Exp(b - shift)) + shift;
}

template <Value (*kFind)(const Value&, int64_t, bool)>
Value LowerArgExtremum(Node& node) {
  const Value& x = node.Input(0);
  const int axis = node.Axis("axis", x, 0);
  return ApplyKeepDims(node, kFind(x, axis, node.Flag("select_last_index")), axis);
}

template <Value (*kCombine)(ValueOrScalar, ValueOrScalar), int kIdentity>
Value LowerCumulative(Node& node) {
  Value x = node.Input(0);
  const int64_t axis = node.Input(1).KnownInt();
  const bool reverse = node.Flag("reverse");
  if (reverse) x = Reverse(x, axis);
  if (node.Flag("exclusive") && x.size(axis) > 0) x = Pad(x, axis, 1, -1, kIdentity);
  x = ComputePrefixScan(x, axis, kCombine, kIdentity);
  return reverse ? Reverse(x, axis) : x;
}

Value LogCumSumExp(Node& node) {
  const Value& x = node.Input(0);
  return ComputePrefixScan(x, node.Axis("axis", x, 0), LogAddExp, -kInfinity);
}

// Returns the indices of the first `k` elements of a stable sort along `axis`, in the form of
// expression/top_k.h.
Value SelectTopK(const Value& x, int axis, const Size& k, bool descending) {
  const Value ranks = SortRank(x, axis, descending);
  const Value output_ranks = ReshapeAlongAxis(Iota(x.context(), k), axis, x.rank() + 1);
  const Value indices = Unsqueeze(IotaAlongAxis(x, axis), axis);
  return Squeeze(Max(Where(Unsqueeze(ranks, axis) == output_ranks, indices, 0), axis + 1),
                 axis + 1);
}

// Sorting one key for each document only reorders the documents. A model may do that to pack its
// sequences, as long as it restores their order afterwards.
DatumList SortDocuments(const Value& x) {
  AxisLayout sorted = x.axis_layout(0);
  sorted.SetBatchKind(AxisFactor::Kind::kDocuments, &x.symbols().AddSortedIndex());
  return {ReshapeStorage(x, {sorted}), ReshapeStorage(IotaAlongAxis(x, 0), {sorted})};
}

DatumList TopK(Node& node) {
  const Value& x = RequireExact(node.Input(0));
  const int axis = node.Axis("axis", x, -1);
  const Size k = node.version() < 10 ? Size(node.Int("k")) : node.Input(1).ToSize();
  node.Ignore({"sorted"});
  if (k < 0 || IsAlwaysLess(x.size(axis), k))
    ThrowInvalidInput("k must be between 0 and the axis size {}, got {}", x.size(axis), k);
  RequireAtMost(x.MakeIntVector({k}), x.size(axis), "k exceeds the size of its axis");
  const bool descending = node.Flag("largest", true);
  if (x.rank() == 1 && IsBatchSize(k) && IsBatchSize(x.size())) return SortDocuments(x);
  const Value indices = SelectTopK(x, axis, k, descending);
  return {TakeAlongAxis(x, indices, axis), indices};
}

constexpr Operator kReductionOperators[] = {
    {"ArgMax", 1, LowerArgExtremum<ArgMax>},
    {"ArgMin", 1, LowerArgExtremum<ArgMin>},
    {"CumProd", 26, LowerCumulative<operator*, 1>},
    {"CumSum", 11, LowerCumulative<operator+, 0>},
    {"LogCumSumExp", 29, LogCumSumExp},
    {"ReduceL1", 1, LowerReduction<L1>},
    {"ReduceL2", 1, LowerReduction<ReduceInDouble<L2>>},
    {"ReduceLogSum", 1, LowerReduction<ReduceInDouble<LogSum>>},
    {"ReduceLogSumExp", 1, LowerReduction<ReduceInDouble<LogSumExp>>},
    {"ReduceMax", 1, LowerReduction<PropagatingMax>},
    {"ReduceMean", 1, LowerReduction<ops::Mean>},
    {"ReduceMin", 1, LowerReduction<PropagatingMin>},
    {"ReduceProd", 1, LowerReduction<Product>},
    {"ReduceSum", 1, LowerReduction<Sum, 13>},
    {"ReduceSumSquare", 1, LowerReduction<SumSquare>},
    {"TopK", 1, TopK},
};

}  // namespace

OperatorList GetReductionOperators() { return kReductionOperators; }

}  // namespace oi::ops
