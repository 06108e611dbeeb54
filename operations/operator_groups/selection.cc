// Operators whose output size depends on the data. See operations/values/selection.h.
#include "operations/values/selection.h"

#include "operations/lowering.h"
#include "operations/values/padding.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

Value Compress(Node& node) {
  const Value& x = node.Input(0);
  const Value indexes = FindNonZeroIndexes(node.Input(1).ExpectRank(1, "the condition"));
  return node.HasAttribute("axis") ? Take(x, indexes, node.Int("axis"))
                                   : Take(MergeAxes(x, 0, x.rank()), indexes, 0);
}

Value NonZero(Node& node) {
  const Value& x = node.Input(0);
  const Value flat = MergeAxes(x, 0, x.rank());
  if (x.rank() == 1) return Unsqueeze(FindNonZeroIndexes(flat), 0);
  if (x.rank() == 0 || (x.is_constant() && x.has_static_shape())) {
    const Value strides =
        Unsqueeze(x.MakeIntVector(ComputeRowMajorStrides(x.shape().ToShape())), 1);
    return TruncatedMod(FindNonZeroIndexes(flat) / Maximum(strides, 1),
                        Maximum(Unsqueeze(x.MakeIntVector(x.shape()), 1), 1));
  }
  const AxisLayout selection = MakeSelectionLayout(flat);
  const Value zeros = x.WithStorage(Broadcast(x.MakeScalar(0).expr(), x.storage().shape()))
                          .WithType(ElementType::kInt64);
  std::vector<Value> coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Value indexes = MergeAxes(IotaAlongAxis(x, axis) + zeros, 0, x.rank());
    coordinates.push_back(SelectSlices(indexes, flat, selection));
  }
  return Stack(coordinates, 0);
}

// The comparisons of each row i, along axis 0, with each row j, along axis 1. NaN is the largest
// value, and equal to itself.
struct RowComparison {
  Value is_equal;
  Value is_greater;  // In lexicographic order.
};

RowComparison CompareRows(const Value& rows) {
  const Value a = Unsqueeze(rows, 1);
  const Value b = Unsqueeze(rows, 0);
  const Value differs = !(a == b || (IsNan(a) && IsNan(b)));
  const Value is_equal = Squeeze(!Max(differs, 2), 2);
  if (rows.type() == ElementType::kString) return {is_equal, is_equal};
  const Value is_greater = a > b || (IsNan(a) && !IsNan(b));
  return {is_equal, Squeeze(TakeAlongAxis(is_greater, ArgMax(differs, 2), 2), 2) && !is_equal};
}

// Whether the first column starts at a multiple of the document index. It is then checked to stay
// below the next multiple, so rows of different documents differ and sort in the documents' order.
bool RequireDocumentPrefix(const Value& rows) {
  const BatchSplit split = SplitAtBatchFactor(rows.axis_layout(0));
  const auto offset = SplitDocumentOffset(SliceAt(rows, 1, 0), split.batch);
  if (!split.outer.is_unit() || !offset || !IsAlwaysLess(0, offset->stride) ||
      HasBatchTerm(offset->remainder)) {
    return false;
  }
  RequireAtMost(offset->remainder, offset->stride - 1, "a key belongs to another document");
  return true;
}

// Compares all pairs of rows, which suits the short lists of ids that it is applied to.
DatumList Unique(Node& node) {
  const bool has_axis = node.HasAttribute("axis");
  const Value& x = RequireExact(node.Input(0));
  const int axis = has_axis ? node.Axis("axis", x) : 0;
  const Value slices = has_axis ? MoveAxis(x, axis, 0) : MergeAxes(x, 0, x.rank());
  const Value rows = MergeAxes(slices, 1, slices.rank());
  const bool is_sorted = node.Flag("sorted", true);
  if (is_sorted && x.type() == ElementType::kString) {
    ThrowUnsupported("strings cannot be sorted, since a ranking expression has only their hashes");
  }
  const AxisLayout layout = rows.axis_layout(0);
  if (rows.axis_layout(1).HasBatchFactor() ||
      (layout.HasBatchFactor() && !RequireDocumentPrefix(rows))) {
    x.symbols().ThrowBatchDependence(BatchDependence::Kind::kOtherDocuments);
  }

  // These are computed within one document, and then get its batch factor back.
  // The first column's document index is the same within a document.
  const Value keys =
      layout.HasBatchFactor()
          ? Concat({Slice(rows, 1, 0, 1).WithTerms({}), Slice(rows, 1, 1, rows.size(1) - 1)}, 1)
          : rows;
  const Value document = RemoveBatchFactors(ResolveTerms(keys));
  const auto [is_equal, is_greater] = CompareRows(document);
  const Value follows = IotaAlongAxis(is_equal, 0) > IotaAlongAxis(is_equal, 1);
  const Value is_first = Squeeze(!Max(is_equal && follows, 1), 1);
  const auto count_where = [](const Value& condition) {
    return Squeeze(Sum(condition.WithType(ElementType::kInt64), 1), 1);
  };
  const Value first_index = ArgMax(is_equal, 1);
  const Value follows_first = first_index > IotaAlongAxis(is_equal, 1);
  const Value ranks = count_where((is_sorted ? is_greater : follows_first) && is_first);
  const Value output_ranks =
      Unsqueeze(Iota(x.context(), count_where(Unsqueeze(is_first, 0)).ToSize()), 1);
  const Value sources = Squeeze(ArgMax(output_ranks == ranks, 1), 1);

  const BatchSplit split = SplitAtBatchFactor(layout);
  const auto restore_batch = [&](const Value& vector, const Size& index_stride) {
    if (!layout.HasBatchFactor()) return vector;
    AxisLayout restored = split.batch;
    restored.Append(vector.axis_layout(0));
    return ReshapeStorage(vector, {restored}) +
           Size(GetDocumentIndex(x.symbols(), layout)) * index_stride;
  };
  const Value indexes = restore_batch(sources, document.size(0));
  return {MoveAxis(Take(slices, indexes, 0), 0, axis), indexes,
          restore_batch(ranks, sources.size(0)),
          restore_batch(Take(count_where(is_equal), sources, 0), 0)};
}

constexpr Operator kSelectionOperators[] = {
    {"Compress", 9, Compress},
    {"NonZero", 9, NonZero},
    {"Unique", 11, Unique},
};

}  // namespace

OperatorList GetSelectionOperators() { return kSelectionOperators; }

}  // namespace oi::ops
