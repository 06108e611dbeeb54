// Sort ranks and medians. Both read doubles, so that one comparison serves every cell type.
#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/planner/step_builder.h"
#include "engine/steps/fallback_steps.h"
#include "engine/steps/sort_key.h"

namespace oi {
namespace {

View ReadOperandAsDoubles(StepBuilder& builder, const Node& node, const Extents& extents = {}) {
  const Operand& operand = node.operands[0];
  return builder.EnsureRowMajor(MapViewToLoopAxes(builder.GetReadView(operand.node), operand, node),
                                node.GetLoopShape(), CellType::kDouble, extents);
}

void StoreCell(const Frame& frame, const View& view, int64_t offset, double value) {
  if (view.cell == CellType::kFloat) {
    frame.GetData<float>(view)[offset] = static_cast<float>(value);
  } else {
    frame.GetData<double>(view)[offset] = value;
  }
}

class SortRankStep final : public Step {
 public:
  SortRankStep(StepBuilder& builder, const Node& node, View result, const Extents& extents)
      : keys_(ReadOperandAsDoubles(builder, node, extents)),
        rows_(extents[0]),
        result_(std::move(result)),
        cell_count_(node.size()),
        axis_size_(node.shape[node.As<SortRankOp>()->axis]),
        stride_(ComputeRowMajorStrides(node.shape)[node.As<SortRankOp>()->axis]),
        sign_(node.As<SortRankOp>()->descending ? -1 : 1),
        entries_(builder.AllocateScratch(axis_size_ * sizeof(SortKey))) {}

  void Run(const Frame& frame) const override {
    const int64_t cell_count =
        rows_ ? cell_count_ / rows_->max_size * rows_->GetLength(frame) : cell_count_;
    for (int64_t document = 0; document < frame.document_count; ++document) {
      for (int64_t outer = 0; outer < cell_count; outer += axis_size_ * stride_) {
        for (int64_t first = outer; first < outer + stride_; ++first) {
          RankSlice(frame, document * keys_.document_stride + first,
                    document * result_.document_stride + first);
        }
      }
    }
  }

 private:
  void RankSlice(const Frame& frame, int64_t from, int64_t to) const {
    const double* keys = frame.GetData<const double>(keys_) + from;
    SortKey* entries = frame.GetData<SortKey>(entries_);
    for (int64_t i = 0; i < axis_size_; ++i) entries[i] = SortKey(keys[i * stride_], i, sign_);
    std::sort(entries, entries + axis_size_);
    for (int64_t rank = 0; rank < axis_size_; ++rank) {
      StoreCell(frame, result_, to + entries[rank].index() * stride_, static_cast<double>(rank));
    }
  }

  View keys_;
  std::optional<Extent> rows_;  // Of dimension 0. The sorted axis never has an extent.
  View result_;
  int64_t cell_count_;
  int64_t axis_size_;
  int64_t stride_;
  int sign_;
  BufferId entries_;
};

class MedianStep final : public Step {
 public:
  MedianStep(StepBuilder& builder, const Node& node, View result)
      : values_(ReadOperandAsDoubles(builder, node)),
        result_(std::move(result)),
        cell_(node.cell),
        cell_count_(node.size()),
        reduction_size_(CountCells(node.reduced)),
        sorted_(builder.AllocateScratch(reduction_size_ * sizeof(double))) {}

  void Run(const Frame& frame) const override {
    for (int64_t document = 0; document < frame.document_count; ++document) {
      const double* values =
          frame.GetData<const double>(values_) + document * values_.document_stride;
      for (int64_t i = 0; i < cell_count_; ++i, values += reduction_size_) {
        const double median = ComputeMedian(values, frame.GetData<double>(sorted_));
        StoreCell(frame, result_, document * result_.document_stride + i,
                  RoundToCell(cell_, median));
      }
    }
  }

 private:
  double ComputeMedian(const double* values, double* sorted) const {
    if (std::any_of(values, values + reduction_size_, [](double x) { return std::isnan(x); }))
      return kNan;
    double* middle = sorted + reduction_size_ / 2;
    std::nth_element(sorted, middle, std::copy_n(values, reduction_size_, sorted));
    return reduction_size_ % 2 == 1 ? *middle : (*std::max_element(sorted, middle) + *middle) / 2;
  }

  View values_;
  View result_;
  CellType cell_;
  int64_t cell_count_;
  int64_t reduction_size_;
  BufferId sorted_;
};

}  // namespace

KernelMatch MakeSortRankMatch(const Graph& graph, NodeId id) {
  return MakeSingleNodeMatch(graph, id, [](StepBuilder& builder, NodeId rank) {
    builder.AddStep(
        std::make_unique<SortRankStep>(builder, builder.graph()[rank], builder.GetWriteView(rank),
                                       builder.GetExtents(rank)),
        "rank", 0);
  });
}

KernelMatch MakeMedianMatch(const Graph& graph, NodeId id) {
  return MakeSingleNodeMatch(graph, id, [](StepBuilder& builder, NodeId median) {
    builder.AddStep(std::make_unique<MedianStep>(builder, builder.graph()[median],
                                                 builder.GetWriteView(median)),
                    "median", 0);
  });
}

}  // namespace oi
