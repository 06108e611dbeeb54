// A content node compiles a generate whose body is one in-bounds peek into a feature to an offset
// table, or to a no-op if the cell order is unchanged.
#include <algorithm>
#include <utility>

#include "config/codegen/expression_emitter.h"
#include "expression/builder.h"

namespace oi::codegen {
namespace {

using enum ScalarOp;

// A generate takes milliseconds to set up. A slice needs no setup, but copies cell by cell.
constexpr int64_t kMaxSlicedCells = 16;

CodeFragment EmitInteger(int64_t value) { return print::Number(static_cast<double>(value)); }

// Emits `index.start + index.steps . i`, where i ranges over `dimensions`.
CodeFragment EmitAffineIndex(const std::vector<Dimension>& dimensions, const AffineIndex& index) {
  std::optional<CodeFragment> sum;
  if (index.start != 0) sum = EmitInteger(index.start);
  for (size_t axis = 0; axis < dimensions.size(); ++axis) {
    const int64_t step = index.steps[axis];
    if (step == 0) continue;
    CodeFragment term = print::Index(dimensions[axis].name);
    const int64_t coefficient = sum ? std::abs(step) : step;
    if (coefficient != 1) term = print::Apply(kMul, {std::move(term), EmitInteger(coefficient)});
    sum = sum ? print::Apply(step < 0 ? kSub : kAdd, {std::move(*sum), std::move(term)}) : term;
  }
  return sum.value_or(EmitInteger(0));
}

// Emits `offset / source_stride % size`, where `offset` is `op.offset + op.strides . i`. The
// enclosing peek truncates the result.
CodeFragment EmitDelinearizedIndex(const std::vector<Dimension>& dimensions,
                                   const StridedViewOp& op, int64_t source_stride, int64_t size) {
  AffineIndex offset{op.offset, op.strides};
  const bool is_ascending =
      std::ranges::all_of(offset.steps, [](int64_t step) { return step >= 0; });
  if (is_ascending) {
    offset.start %= source_stride * size;
    for (int64_t& step : offset.steps) step %= source_stride * size;
  }
  int64_t max_offset = offset.start;
  int64_t max_remainder = offset.start % source_stride;
  for (size_t axis = 0; axis < dimensions.size(); ++axis) {
    max_offset += std::max<int64_t>(offset.steps[axis], 0) * (dimensions[axis].size - 1);
    max_remainder += offset.steps[axis] % source_stride * (dimensions[axis].size - 1);
  }
  const bool never_carries = is_ascending && max_remainder < source_stride;
  if (never_carries) {
    offset.start /= source_stride;
    for (int64_t& step : offset.steps) step /= source_stride;
  }
  CodeFragment index = EmitAffineIndex(dimensions, offset);
  if (!never_carries && source_stride > 1)
    index = print::Apply(kDiv, {std::move(index), EmitInteger(source_stride)});
  return max_offset / source_stride < size
             ? index
             : print::Apply(kMod, {std::move(index), EmitInteger(size)});
}

CodeFragment EmitSlice(ExpressionEmitter& emitter, NodeId id, const SliceView& slice) {
  std::vector<std::optional<CodeFragment>> indexes(slice.axes.size());
  DimensionNames from;
  DimensionNames to;
  const EmittedValue source = emitter.ReadAsFeature(id);
  for (size_t dimension = 0; dimension < indexes.size(); ++dimension) {
    if (slice.axes[dimension] == Operand::kIndexed) {
      indexes[dimension] = EmitInteger(slice.indexes[dimension]);
    } else {
      from.push_back(source.names[dimension]);
      to.push_back(emitter.loop_names()[slice.axes[dimension]]);
    }
  }
  if (from.empty()) return EmitCellRead(emitter, source, std::move(indexes));
  return print::Rename(EmitPeek(source, std::move(indexes)), from, to);
}

}  // namespace

std::vector<CodeFragment> EmitSourceIndexes(const std::vector<Dimension>& dimensions,
                                            const StridedViewOp& op, const Shape& source) {
  Shape shape;
  for (const Dimension& dimension : dimensions) shape.push_back(dimension.size);
  const auto affine = DelinearizeIndexes(op, shape, source);
  const Strides source_strides = ComputeRowMajorStrides(source);
  std::vector<CodeFragment> indexes;
  for (size_t i = 0; i < source.size(); ++i) {
    indexes.push_back(affine ? EmitAffineIndex(dimensions, (*affine)[i])
                             : EmitDelinearizedIndex(dimensions, op, source_strides[i], source[i]));
  }
  return indexes;
}

CodeFragment EmitPeek(const EmittedValue& source,
                      std::vector<std::optional<CodeFragment>> indexes) {
  DimensionNames names;
  std::vector<CodeFragment> terms;
  for (const Dimension& dimension : source.term.type.dimensions()) {
    const size_t position = std::ranges::find(source.names, dimension.name) - source.names.begin();
    if (position < indexes.size() && !indexes[position]) continue;
    names.push_back(dimension.name);
    terms.push_back(position < indexes.size() ? std::move(*indexes[position]) : EmitInteger(0));
  }
  return print::Peek(source.term, names, std::move(terms));
}

CodeFragment EmitCellRead(ExpressionEmitter& emitter, const EmittedValue& source,
                          std::vector<std::optional<CodeFragment>> indexes) {
  CodeFragment cell = EmitPeek(source, std::move(indexes));
  if (!emitter.builder().for_model_file()) return cell;
  // During deployment of a `.model`, a call has no type. Type resolution skips only the body of a
  // literal or a generate, so the peek is wrapped in one.
  CodeFragment boxed = print::Expand(std::move(cell), {{"d0", 1}}, CellType::kDouble);
  return print::Reduce(std::move(boxed), Aggregator::kSum, {"d0"});
}

CodeFragment EmitViewGenerate(const EmittedValue& source, const std::vector<Dimension>& dimensions,
                              const StridedViewOp& op) {
  const TensorType& type = source.term.type;
  Shape shape;
  for (const std::string& name : source.names)
    shape.push_back(type.dimensions()[*type.Find(name)].size);
  const std::vector<CodeFragment> indexes = EmitSourceIndexes(dimensions, op, shape);
  return print::Generate({type.cell(), dimensions},
                         EmitPeek(source, {indexes.begin(), indexes.end()}));
}

CodeFragment EmitStridedView(ExpressionEmitter& emitter, const StridedViewOp& op) {
  const Node& node = emitter.node();
  const NodeId id = node.operands[0].node;
  if (emitter.graph()[id].rank() == 0) {
    return print::Expand(emitter.ReadValue(id, {}), emitter.GetDimensions(), node.cell);
  }
  if (const std::optional<SliceView> slice = MatchSliceView(emitter.graph(), node)) {
    if (!std::ranges::contains(slice->axes, Operand::kIndexed))
      return emitter.ReadValue({id, slice->axes});
    if (node.rank() == 0 ||
        (node.size() <= kMaxSlicedCells && !emitter.builder().for_model_file())) {
      return EmitSlice(emitter, id, *slice);
    }
  }
  return EmitViewGenerate(emitter.ReadAsFeature(id), emitter.GetDimensions(), op);
}

}  // namespace oi::codegen
