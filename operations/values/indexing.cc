#include "operations/values/indexing.h"

#include <algorithm>
#include <utility>

#include "expression/builder.h"
#include "operations/values/conversion.h"
#include "operations/values/elementwise.h"
#include "operations/values/layout.h"
#include "operations/values/padding.h"
#include "operations/values/symbolic_terms.h"

namespace oi::ops {
namespace {

constexpr const char* kIndexOutOfRange = "an index is out of range";

// The static bounds are checked separately, since the rewrites rely on them.
void RequireWithin(const Value& x, const Size& low, const Size& high, const std::string& message) {
  x.Require(InferRange(low).low, InferRange(high).high, message);
  const Value number = x.WithType(ElementType::kDouble);
  const auto require_non_negative = [&](const Value& margin) {
    margin.Require(0, kInfinity, message + " (by its margin to the run-time size of the axis)");
  };
  if (!low.is_static()) require_non_negative(number - low);
  if (!high.is_static()) require_non_negative(high - number);
}

// Whether the elements of `x`, which has no batch terms, are indexes into an axis of this size.
bool CanBeRowIndex(const Value& x, const Size& row_size) {
  const double high = InferRange(row_size).high - 1;
  const ValueRange range = x.range();
  if (!x.is_constant() || HasPadding(x)) return range.high >= 0 && range.low <= high;
  // A large constant is not folded, so its range may be that of the tensor that it is a slice of.
  return range.IsWithin(0, high) ||
         InferRange(EvaluateConstant(RemoveBroadcast(x.storage()))).IsWithin(0, high);
}

// Removes the batch from the indexed `axis` of `table`. Returns false if that is not possible.
bool LocalizeAxis(Value& table, int axis, Value& index) {
  TensorLayout layout = table.layout();
  const BatchSplit split = SplitAtBatchFactor(layout[axis]);
  if (split.inner.HasBatchFactor()) return false;
  const bool has_copies = split.batch.HasFactor(AxisFactor::Kind::kCopies) ||
                          (table.storage().stage() != Stage::kDocument && !HasDocumentIndex(table));
  bool is_local = has_copies && split.outer.is_unit();
  if (const std::optional<Value> local = LocalizeIndex(index, layout[axis])) {
    index = *local;
    is_local = true;
  }
  layout[axis] = split.outer;
  layout[axis].Append(split.inner);
  table = ReshapeStorage(table, std::move(layout));
  return is_local;
}

Value GatherAlongAxis(const Value& x, const Value& indices, int axis, bool from_end) {
  const int count = indices.rank();
  const Value table = Unsqueeze(MoveAxis(x, axis, 0), MakeAxisRange(axis + 1, axis + 1 + count));
  return GatherValues(
      table, {Unsqueeze(indices, MakeAxisRange(count, count + x.rank() - axis - 1))}, from_end);
}

}  // namespace

void RequireAtMost(const Value& x, const Size& high, const std::string& message) {
  RequireWithin(x, 0, high, message);
}

const Value& RequireValidIndex(const Value& index, const Size& size) {
  RequireWithin(ConvertToIndexType(index), 0 - size, size - 1, kIndexOutOfRange);
  return index;
}

std::optional<Value> LocalizeIndex(const Value& index, const AxisLayout& axis) {
  SymbolTable& symbols = index.symbols();
  const Size batch_size(symbols.batch_size());
  const BatchSplit split = SplitAtBatchFactor(axis);
  const Size row_size = split.inner.size();
  const std::optional<DocumentOffset> offset = SplitDocumentOffset(ConvertToIndexType(index), axis);
  if (!offset || !AreIdentical(offset->stride, row_size) ||
      !AreIdentical(split.batch.size(), batch_size)) {
    return std::nullopt;
  }

  // index = (outer * batch + document) * row_size + inner
  SymbolicTerms inner_terms;
  std::optional<Value> outer_offset;
  for (const SymbolicTerm& term : offset->remainder.terms()) {
    const std::optional<Size> factor = DivideExactly(Size(0, {{term.monomial}}), batch_size);
    if (!factor) {
      inner_terms.push_back(term);
      continue;
    }
    if (split.outer.is_unit() || !split.inner.is_unit() || HasBatchSymbol(*factor) ||
        symbols.IsSumOverDocuments(term.monomial)) {
      return std::nullopt;
    }
    const Value part = offset->remainder.WithStorage(term.coefficient) * *factor;
    outer_offset = outer_offset ? *outer_offset + part : part;
  }
  const Value inner = offset->remainder.WithTerms(std::move(inner_terms));
  if (!inner.empty() && !CanBeRowIndex(inner, row_size)) return std::nullopt;
  RequireAtMost(inner, row_size - 1, "an index selects an element of another document");
  if (!outer_offset) return inner;
  return inner.MatchScalarConstant() == 0 ? *outer_offset : *outer_offset + inner;
}

Value GatherValues(Value table, std::vector<Value> indexes, bool from_end) {
  const auto count = static_cast<int>(indexes.size());
  bool reads_other_documents = false;
  for (int axis = 0; axis < count; ++axis) {
    Value& index = indexes[axis];
    if (table.axis_layout(axis).HasBatchFactor() && !LocalizeAxis(table, axis, index)) {
      reads_other_documents = true;
      continue;
    }
    const Size size = table.size(axis);
    RequireWithin(ConvertToIndexType(index), from_end ? 0 - size : Size(0), size - 1,
                  kIndexOutOfRange);
    if (from_end && !size.is_static() && index.range().low < 0) {
      const Value number = index.WithType(ElementType::kDouble);
      index = Where(number < 0, number + size, number);
    }
    // The check above is on another node, so the range must show rewrites that the row exists.
    if (!size.is_static() && index.terms().empty() && index.storage().size() == 1) {
      const auto last = static_cast<double>(table.storage().size(axis) - 1);
      index = Minimum(Maximum(index.WithType(ElementType::kDouble), 0), last);
    }
    if (const AxisLayout layout = table.axis_layout(axis); !layout.IsCompact()) {
      index = ResolveTerms(index);
      index = index.WithStorage(ComputeStoragePositions(table.context(), layout, index.storage()));
    }
  }
  const Value result = GatherValidIndexes(table, indexes, from_end);
  return reads_other_documents ? MakeBatchPlaceholder(result, table.range()) : result;
}

Value GatherValidIndexes(const Value& table, const std::vector<Value>& indexes, bool from_end) {
  const auto count = static_cast<int>(indexes.size());
  // The indexes broadcast against the axes of `table` that follow the indexed ones.
  int rank = table.rank() - count;
  for (const Value& index : indexes) rank = std::max(rank, index.rank());
  std::vector operands = {Unsqueeze(table, MakeAxisRange(count, 2 * count + rank - table.rank()))};
  for (const Value& index : indexes) operands.push_back(ResolveTerms(index));
  TensorLayout layout = AlignOperands(operands);
  layout.erase(layout.begin(), layout.begin() + count);

  std::vector<Expr> positions;
  for (const Value& index : std::span(operands).subspan(1)) positions.push_back(index.storage());
  const Value result = TransformStorage(operands[0], layout, [&](const Expr& storage) {
    return Gather(storage, positions, from_end);
  });
  return PairsDocuments(table.symbols(), layout) ? MakeBatchPlaceholder(result, table.range())
                                                 : result;
}

Value Take(const Value& x, const Value& indices, int64_t axis) {
  const int normalized_axis = x.NormalizeAxis(axis);
  // A progression is known for all documents, so any of its elements can be computed.
  if (const auto progression = MatchDocumentProgression(x);
      progression && indices.range().low >= 0) {
    return Convert(ConvertToIndexType(indices) * progression->stride + progression->first,
                   x.type());
  }
  return GatherAlongAxis(x, indices, normalized_axis, /*from_end=*/true);
}

Value TakeAlongAxis(const Value& x, const Value& indices, int64_t axis) {
  const int normalized_axis = x.NormalizeAxis(axis);
  return GatherValues(Unsqueeze(MoveAxis(x, normalized_axis, 0), normalized_axis + 1), {indices});
}

Value LookupRows(const Value& table, const Value& indices) {
  return GatherAlongAxis(table, indices, table.NormalizeAxis(0), /*from_end=*/false);
}

std::optional<DocumentProgression> MatchDocumentProgression(const Value& x) {
  if (x.rank() != 1 || !HasDocumentIndex(x)) return std::nullopt;
  const AxisLayout axis = x.axis_layout(0);
  if (axis.factors().size() != 1 || !axis.HasBatchFactor()) return std::nullopt;
  const std::optional<DocumentOffset> offset = SplitDocumentOffset(x, axis);
  if (!offset) return std::nullopt;
  const Value first = RemoveBatchFactors(offset->remainder);
  if (!IsSizeTensor(first)) return std::nullopt;
  return DocumentProgression{first.ToSize(), offset->stride};
}

}  // namespace oi::ops
