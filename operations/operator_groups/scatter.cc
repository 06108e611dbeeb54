// Scatter operators. A ranking expression cannot write at an index, so each is lowered to a gather
// or a reduction in which every output element selects the updates that target it.

#include <functional>

#include "operations/lowering.h"
#include "operations/values/padding.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

// In the functions below, `x` has shape [..., n, ...] and `updates` has shape [..., m, ...].
// `targets` broadcasts to `updates` and contains indexes in [0, n), or -1 to discard an update.

// Returns whether each element is the target of each update, with shape [..., n, m, ...].
Value BuildScatterMask(const Value& x, const Value& targets, int axis) {
  return Unsqueeze(IotaAlongAxis(x, axis), axis + 1) == Unsqueeze(targets, axis);
}

// Returns each output element's index into Concat({x, updates}): n plus the index of its last
// update, or its own index if it has no update.
Value ComputeSourceIndexes(const Value& x, const Value& targets, int axis) {
  const Size n = x.size(axis);
  if (!targets.is_constant() || HasPadding(targets) || !n.is_static()) {
    const Value update_indexes = Unsqueeze(IotaAlongAxis(targets, axis), axis) + n;
    const Value original = Unsqueeze(IotaAlongAxis(x, axis), axis + 1);
    return Squeeze(
        Max(Where(BuildScatterMask(x, targets, axis), update_indexes, original), axis + 1),
        axis + 1);
  }
  // Constant targets take linear time. Exporters emit them for assignments to slices.
  const Value rows = MoveAxis(RemoveBatchFactors(targets), axis, -1);
  const int64_t m = rows.size(-1);
  SizeList shape = rows.shape();
  shape.back() = n;
  IntList sources = Broadcast(Iota(x.context(), n), shape).KnownInts();
  const IntList target_indexes = rows.KnownInts();
  for (int64_t i = 0; i < std::ssize(target_indexes); ++i) {
    if (target_indexes[i] >= 0 && target_indexes[i] < n)
      sources[i / m * n + target_indexes[i]] = n + i % m;
  }
  return MoveAxis(Reshape(x.MakeIntVector(sources), shape), -1, axis);
}

// Scatters along axis 0 to constant `targets` of which only some are valid, as in `x[mask] = y`.
// Round k applies the k-th update of each element, so distinct targets take one select.
Value ScatterSelection(const Value& x, const Value& targets, const Value& updates,
                       const std::function<Value(const Value&, const Value&)>& combine) {
  const int64_t n = x.size(0);
  const Value is_valid = ReshapeAlongAxis(MarkValidElements(targets, 0), 0, x.rank());
  std::vector<IntList> rounds;
  IntList update_counts(n);
  for (int64_t update = 0; const int64_t target : targets.WithExpr(targets.storage()).KnownInts()) {
    if (target >= 0 && target < n) {
      if (update_counts[target] == std::ssize(rounds)) {
        x.context().graph().budget().Consume(WorkBudget::kWorkPerCell * n);
        rounds.emplace_back(n, -1);
      }
      rounds[update_counts[target]++][target] = update;
    }
    ++update;
  }
  TensorLayout layout = updates.layout();
  layout[0] = AxisLayout(layout[0].capacity());
  const Value all_updates = ReshapeStorage(updates, std::move(layout));
  Value result = x;
  for (const IntList& round : rounds) {
    const Value sources = x.MakeIntVector(round);
    const Value applies =
        ReshapeAlongAxis(sources >= 0, 0, x.rank()) && Take(is_valid, Maximum(sources, 0), 0);
    result = Where(applies, combine(result, Take(all_updates, Maximum(sources, 0), 0)), result);
  }
  return result;
}

std::string ReadReduction(Node& node, const Value& x) {
  std::string name = node.Choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (x.type() != ElementType::kBool) return name;
  if (name == "mean") ThrowInvalidInput("reduction \"mean\" is not defined for bool");
  // For bool, the sum is a logical OR (max) and the product is a logical AND (min).
  return name == "add" ? "max" : name == "mul" ? "min" : name;
}

Value Scatter(Node& node, const Value& x, const Value& targets, const Value& updates, int axis) {
  const std::string reduction = ReadReduction(node, x);
  if (updates.ExpectType(x.type(), "the updates").empty()) return x;
  const bool has_selection = axis == 0 && targets.is_constant() && x.size(0).is_static() &&
                             HasPadding(targets) && AreIdentical(targets.size(), targets.size(0));
  if (has_selection && reduction != "mean") {
    const Value aligned = *ConvertAxisLayout(updates, 0, targets.axis_layout(0));
    return ScatterSelection(x, targets, aligned, [&](const Value& original, const Value& update) {
      if (reduction == "add") return original + update;
      if (reduction == "mul") return original * update;
      if (reduction == "max") return Maximum(original, update);
      return reduction == "min" ? Minimum(original, update) : update;
    });
  }
  if (reduction == "none") {
    return TakeAlongAxis(Concat({x, updates}, axis), ComputeSourceIndexes(x, targets, axis), axis);
  }

  const Value scatter_mask = BuildScatterMask(x, targets, axis);
  const auto reduce_updates = [&](Value (*reduce)(const Value&, const AxisList&),
                                  const Value& terms, ValueOrScalar identity) {
    return Squeeze(reduce(Where(scatter_mask, Unsqueeze(terms, axis), identity), axis + 1),
                   axis + 1);
  };
  if (reduction == "add") return x + reduce_updates(Sum, updates, 0);
  if (reduction == "mul") return x * reduce_updates(Product, updates, 1);
  if (reduction == "mean") {
    const auto to_double = [](const Value& value) { return Convert(value, ElementType::kDouble); };
    const Value count = 1 + Squeeze(Sum(to_double(scatter_mask), axis + 1), axis + 1);
    const Value mean = (to_double(x) + reduce_updates(Sum, to_double(updates), 0)) / count;
    return Convert(IsFloating(x.type()) ? mean : Floor(mean), x.type());
  }
  const ValueRange limits = InferRange(x.type());
  return reduction == "max" ? Maximum(x, reduce_updates(PropagatingMax, updates, limits.low))
                            : Minimum(x, reduce_updates(PropagatingMin, updates, limits.high));
}

// Checks `index` and makes it non-negative. The clamp changes no index that passes the check.
// An index that is relative to its document is left to LocalizeIndex.
Value NormalizeIndex(const Value& index, const Size& n) {
  if (HasBatchSymbol(n)) return ConvertToIndexType(index);
  const Value clamped =
      Clamp(RequireValidIndex(index, n).WithType(ElementType::kInt64), 0 - n, n - 1);
  return Where(clamped < 0, clamped + n, clamped);
}

// Like Scatter, but `axis` may contain the batch if each document updates only its own elements.
Value ScatterWithinDocuments(Node& node, const Value& x, const Value& targets, const Value& updates,
                             int axis) {
  const AxisLayout layout = x.axis_layout(axis);
  if (!layout.HasBatchFactor()) return Scatter(node, x, targets, updates, axis);
  const std::optional<Value> local_targets = LocalizeIndex(targets, layout);
  if (!local_targets || !targets.axis_layout(axis).HasBatchFactor() ||
      !updates.axis_layout(axis).HasBatchFactor()) {
    x.symbols().ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
  }
  const Value aligned_updates = *ConvertAxisLayout(updates, axis, targets.axis_layout(axis));
  const Value document = RemoveBatchFactors(x);
  const Value result = Scatter(node, document, RemoveBatchFactors(*local_targets),
                               RemoveBatchFactors(aligned_updates), axis);
  TensorLayout result_layout = x.layout();
  result_layout[axis].SetBatchKind(AxisFactor::Kind::kDocuments, layout.GetSortedIndex());
  return ReshapeStorage(*ConvertAxisLayout(result, axis, document.axis_layout(axis)),
                        result_layout);
}

Value ScatterElements(Node& node) {
  const Value& x = node.Input(0);
  const int scatter_axis = node.Axis("axis", x, 0);
  Value targets =
      NormalizeIndex(node.Input(1).ExpectRank(x.rank(), "the indices"), x.size(scatter_axis));
  Value updates = node.Input(2).ExpectShape(targets.shape(), "the updates");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == scatter_axis) continue;
    const Size pad_count = x.size(axis) - targets.size(axis);
    if (IsAlwaysLess(pad_count, 0)) {
      ThrowInvalidInput("the indices' size {} exceeds the data's size {} on axis {}",
                        targets.size(axis), x.size(axis), axis);
    }
    targets = Pad(targets, axis, 0, pad_count, -1);
    updates = Pad(updates, axis, 0, pad_count, 0);
  }
  return ScatterWithinDocuments(node, x, targets, updates, scatter_axis);
}

Value ScatterND(Node& node) {
  const Value& x = node.Input(0);
  if (node.Input(1).size(-1) > x.rank()) {
    ThrowInvalidInput("the index tuple length {} exceeds the data's rank {}",
                      node.Input(1).size(-1), x.rank());
  }
  const int outer_rank = node.Input(1).rank() - 1;
  const Value indices = MergeAxes(node.Input(1), 0, outer_rank);
  const auto tuple_length = static_cast<int>(indices.size(1));
  SizeList shape = node.Input(1).shape();
  shape.pop_back();
  for (int axis = tuple_length; axis < x.rank(); ++axis) shape.push_back(x.size(axis));
  const Value updates = MergeAxes(node.Input(2).ExpectShape(shape, "the updates"), 0, outer_rank);

  Value row = Broadcast(indices.MakeScalar(0).WithType(ElementType::kInt64), {indices.size(0)});
  for (int component = 0; component < tuple_length; ++component) {
    row =
        row * x.size(component) + NormalizeIndex(SliceAt(indices, 1, component), x.size(component));
  }
  const Value rows = MergeAxes(x, 0, tuple_length);
  return Reshape(
      ScatterWithinDocuments(node, rows, ReshapeAlongAxis(row, 0, rows.rank()), updates, 0),
      x.shape());
}

Value TensorScatter(Node& node) {
  const Value& cache = node.Input(0);
  const int axis = node.Axis("axis", cache, -2);
  const bool is_circular = node.Choice("mode", {"linear", "circular"}) == "circular";
  SizeList shape = cache.shape();
  shape[axis] = node.Input(1).size(axis);
  const Value& update = node.Input(1).ExpectShape(shape, "the update");
  const auto capacity = static_cast<double>(cache.size(axis));
  const auto length = static_cast<double>(shape[axis]);
  if (axis == 0) ThrowInvalidInput("attribute \"axis\" must not be the batch axis 0");
  if (length > capacity) {
    ThrowInvalidInput("the update's size {} exceeds the cache's size {} on axis {}", shape[axis],
                      cache.size(axis), axis);
  }

  Value update_index = IotaAlongAxis(cache, axis);
  if (node.HasInput(2)) {
    const Value& starts = node.Input(2).ExpectShape({cache.size(0)}, "write_indices");
    starts.Require(0, is_circular ? kInfinity : capacity - length, "an index is out of range");
    update_index = update_index - ReshapeAlongAxis(starts, 0, cache.rank());
  }
  if (length == 0) return cache;
  if (is_circular) update_index = FloorMod(update_index, capacity);
  const Value is_updated = update_index >= 0 && update_index < length;
  return Where(is_updated, TakeAlongAxis(update, Clamp(update_index, 0, length - 1), axis), cache);
}

constexpr Operator kScatterOperators[] = {
    {"Scatter", 9, ScatterElements},
    {"ScatterElements", 11, ScatterElements},
    {"ScatterND", 11, ScatterND},
    {"TensorScatter", 24, TensorScatter},
};

}  // namespace

OperatorList GetScatterOperators() { return kScatterOperators; }

}  // namespace oi::ops
