// Merges adjacent parts of a concatenation that apply the same op. These are common in ranking
// expressions, which write a gather as slices, a small reshape as a literal of peeks, and a forest
// once for each target.
//
//   Before                         After
//   concat(x[0:2], x[2:5])         x[0:5]
//   concat(x[7], x[1], x[4], ..)   x[[7, 1, 4, ..]]
//   concat(e[i], e[j])             e[concat(i, j)]
//   concat(f(x), g(x))             one forest with two targets
//   concat(a + 1, b + 2)           concat(a, b) + [1, 2], if a and b are scalars
#include <algorithm>

#include "expression/rewrites/merge_forests.h"
#include "expression/rewrites/passes.h"
#include "expression/rewrites/rewriter.h"
#include "expression/slice_merging.h"

namespace oi::rewrites {
namespace {

// Merging parts concatenates their operands, which are merged recursively up to this depth.
constexpr int kMaxDepth = 6;

// For fewer scattered slices, a gather is no faster than copying each slice.
constexpr size_t kMinGatheredParts = 4;

using Parts = std::span<const Expr>;

// The result of merging the first `count` parts.
struct MergedPrefix {
  size_t count;
  std::optional<Expr> value;  // nullopt: leave these parts unmerged.
};

class PartMerger {
 public:
  PartMerger(const Rewriter& rewriter, int axis, int depth)
      : rewriter_(rewriter), axis_(axis), depth_(depth) {}

  std::vector<Expr> MergeParts(std::vector<Expr> parts) const {
    for (const auto rule : {&PartMerger::MergeScatteredSlices, &PartMerger::MergeAdjacentSlices,
                            &PartMerger::MergeGathers, &PartMerger::MergeForestTargets,
                            &PartMerger::MergeScalarOps}) {
      std::vector<Expr> merged_parts;
      for (Parts remaining = parts; !remaining.empty();) {
        const auto [count, value] = (this->*rule)(remaining);
        if (value) merged_parts.push_back(*value);
        if (!value)
          merged_parts.insert(merged_parts.end(), remaining.begin(), remaining.begin() + count);
        remaining = remaining.subspan(count);
      }
      parts = std::move(merged_parts);
    }
    return parts;
  }

 private:
  // Returns the number of leading parts that satisfy `predicate`, but at least 1.
  template <typename Predicate>
  static size_t CountMatchingPrefix(Parts parts, Predicate predicate) {
    return std::max<size_t>(std::ranges::find_if_not(parts, predicate) - parts.begin(), 1);
  }

  // Whether `part` has the same kind, cell type and stage as `first`, and merging duplicates no
  // work. A shared gather qualifies: gathering a row again costs the same as copying it.
  bool CanMergeWith(const Expr& part, const Expr& first) const {
    return depth_ < kMaxDepth && part.node().op.index() == first.node().op.index() &&
           part.cell() == first.cell() && part.stage() == first.stage() &&
           (part.node().As<GatherOp>() != nullptr || !rewriter_.IsShared(part));
  }

  // Concatenates operand `i` of all `parts`.
  Expr ConcatOperands(Parts parts, size_t i) const {
    std::vector<Expr> operands;
    for (const Expr& part : parts) operands.push_back(GetAlignedOperands(part)[i]);
    return Concat(PartMerger(rewriter_, axis_, depth_ + 1).MergeParts(std::move(operands)), axis_);
  }

  // Returns the first operand of `part` if it is invariant along `axis_`.
  std::optional<Expr> GetInvariantOperand(const Expr& part) const {
    const Expr operand = GetAlignedOperands(part)[0];
    const int axis = operand.rank() - part.rank() + axis_;
    if (operand.VariesAlong(axis)) return std::nullopt;
    return Slice(operand, axis, 0, 1);
  }

  MergedPrefix MergeScatteredSlices(Parts parts) const {
    const StridedView first(parts[0]);
    const size_t count = CountMatchingPrefix(parts, [&](const Expr& part) {
      const StridedView view(part);
      return part.size(axis_) == 1 && view.source == first.source &&
             view.op.strides == first.op.strides;
    });
    if (count < kMinGatheredParts) return {count};
    const MergedSlices row = *MergeSlices(parts.first(count));
    const int rank = parts[0].rank();
    if (!row.cells.VariesAlong(rank)) return {count};
    Shape shape(rank, 1);
    shape[axis_] = static_cast<int64_t>(count);
    const std::vector<double> places(row.indexes.begin(), row.indexes.end());
    const Expr indexes =
        Constant(row.cells.graph(), Array::FromValues(CellType::kDouble, shape, places));
    return {count, Gather(MoveAxis(row.cells, rank, 0), {indexes})};
  }

  MergedPrefix MergeAdjacentSlices(Parts parts) const {
    if (parts.size() == 1) return {1};
    StridedView merged_view(parts[0]);
    int64_t& step = merged_view.op.strides[axis_];
    if (parts[0].size(axis_) == 1) step = StridedView(parts[1]).op.offset - merged_view.op.offset;
    Shape shape = parts[0].shape();
    shape[axis_] = 0;
    size_t count = 0;
    for (; count < parts.size(); shape[axis_] += parts[count++].size(axis_)) {
      StridedView view(parts[count]);
      if (parts[count].size(axis_) == 1) view.op.strides[axis_] = step;
      view.op.offset -= shape[axis_] * step;
      if (view.source != merged_view.source || view.op != merged_view.op) break;
    }
    if (count == 1) return {1};
    return {count, MakeStridedView(parts[0].graph(), merged_view.source, shape, merged_view.op)};
  }

  MergedPrefix MergeGathers(Parts parts) const {
    const auto* op = parts[0].node().As<GatherOp>();
    const std::optional<Expr> table = op != nullptr ? GetInvariantOperand(parts[0]) : std::nullopt;
    if (!table) return {1};
    const size_t count = CountMatchingPrefix(parts, [&](const Expr& part) {
      return CanMergeWith(part, parts[0]) && *part.node().As<GatherOp>() == *op &&
             GetInvariantOperand(part) == table;
    });
    if (count == 1) return {1};
    std::vector<Expr> indexes;
    for (size_t i = 1; i < parts[0].node().operands.size(); ++i) {
      indexes.push_back(ConcatOperands(parts.first(count), i));
    }
    return {count, Gather(*table, indexes, op->from_end)};
  }

  MergedPrefix MergeForestTargets(Parts parts) const {
    const auto is_single_target = [&](const Expr& part) {
      const auto* op = part.node().As<ForestOp>();
      return op != nullptr && op->forest->target_count == 1 && part.size(axis_) == 1;
    };
    if (!is_single_target(parts[0])) return {1};
    const Expr features = *GetInvariantOperand(parts[0]);
    const size_t count = CountMatchingPrefix(parts, [&](const Expr& part) {
      return CanMergeWith(part, parts[0]) && is_single_target(part) &&
             GetInvariantOperand(part) == features;
    });
    if (count == 1) return {1};
    std::vector<const Forest*> forests;
    for (const Expr& part : parts.first(count)) {
      forests.push_back(part.node().As<ForestOp>()->forest.get());
    }
    const int rank = parts[0].rank();
    const Expr scores = ScoreForest(
        parts[0].cell(), std::make_shared<Forest>(MergeForests(forests)),
        features.rank() == rank ? Unsqueeze(features, {rank}) : MoveAxis(features, 0, rank));
    return {count, MoveAxis(Squeeze(scores, {axis_}), rank - 1, axis_)};
  }

  MergedPrefix MergeScalarOps(Parts parts) const {
    const auto* op = parts[0].node().As<ElementwiseOp>();
    if (op == nullptr) return {1};
    const size_t count = CountMatchingPrefix(parts, [&](const Expr& part) {
      return CanMergeWith(part, parts[0]) && part.node().Is(op->op) && part.node().rank() == 0;
    });
    if (count == 1) return {1};
    std::vector<Expr> operands;
    for (int i = 0; i < GetScalarOpInfo(op->op).arity; ++i)
      operands.push_back(ConcatOperands(parts.first(count), i));
    const auto is_concat = [](const Expr& x) { return x.node().As<ConcatOp>() != nullptr; };
    if (std::ranges::count_if(operands, is_concat) > 1) return {count};
    return {count, Apply(op->op, parts[0].cell(), std::move(operands))};
  }

  const Rewriter& rewriter_;
  int axis_;
  int depth_;
};

}  // namespace

void MergeConcatParts(Program& program) {
  Rewriter rewriter(program);
  rewriter.ApplyRule<ConcatOp>([&](const Expr& x) -> std::optional<Expr> {
    const auto* concat = x.node().As<ConcatOp>();

    const std::vector<Expr> parts =
        PartMerger(rewriter, concat->axis, 0).MergeParts(GetConcatParts(x));
    if (parts.size() == concat->sizes.size()) return std::nullopt;
    return Concat(parts, concat->axis);
  });
}

}  // namespace oi::rewrites
