// Multiplies each row by the weights of the expert that its index selects. The rows are sorted by
// expert, so that each matrix is read once and never copied.
#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/kernels/gather_copy.h"
#include "engine/kernels/gemm.h"
#include "engine/loop_scales.h"
#include "engine/planner/step_builder.h"
#include "engine/steps/fallback_steps.h"
#include "engine/steps/matmul.h"
#include "engine/steps/matmul/epilogue.h"
#include "engine/thread_pool.h"
#include "expression/axis_map.h"
#include "expression/patterns.h"

namespace oi {
namespace {

// Copying a smaller matrix costs less than sorting its row.
constexpr int64_t kMinExpertCells = 256;

// rows . weights[index]. Each Operand is indexed by the loop axes of the contraction.
struct ExpertPattern {
  Operand rows;
  Operand weights;
  Operand index;
  NodeId gather = kNoNode;
};

std::optional<ExpertPattern> MatchExperts(const Graph& graph, const Node& node) {
  const int column_axis = node.rank() - 1;
  if (node.rank() == 0 || node.reduced.size() != 1 || node.cell != CellType::kFloat ||
      node.reduced[0] * node.shape.back() < kMinExpertCells) {
    return std::nullopt;
  }
  const size_t gather_index = HasAxis(node.operands[0], column_axis) ? 0 : 1;
  const Operand& rows = node.operands[1 - gather_index];
  const Node& gather = graph[node.operands[gather_index].node];
  if (gather.As<GatherOp>() == nullptr || gather.operands.size() != 2 ||
      gather.stage != node.stage || gather.cell == CellType::kDouble ||
      graph[rows.node].cell == CellType::kDouble || HasAxis(rows, column_axis)) {
    return std::nullopt;
  }
  const std::vector<Operand> operands = ComposeOperands(graph, node.operands[gather_index]);
  if (graph[operands[0].node].stage != Stage::kConstant ||
      !std::ranges::is_permutation(operands[0].axes,
                                   Axes{Operand::kIndexed, column_axis, node.rank()}) ||
      HasAxis(operands[1], column_axis) || HasAxis(operands[1], node.rank())) {
    return std::nullopt;
  }
  return ExpertPattern{rows, operands[0], operands[1], node.operands[gather_index].node};
}

class ExpertGemmStep final : public Step {
 public:
  ExpertGemmStep(const ExpertPattern& pattern, NodeId id, StepBuilder& builder)
      : kernels_(GemmKernels<float>::Select(builder.simd())) {
    const Node& node = builder.graph()[id];
    k_ = node.reduced[0];
    columns_ = node.shape.back();
    matrix_cells_ = k_ * kernels_.RoundUpToLanes(columns_);
    PackExperts(pattern.weights, node.rank(), builder);
    const bool from_end = builder.graph()[pattern.gather].As<GatherOp>()->from_end;
    const auto size = static_cast<double>(expert_count_);
    index_range_ = {from_end ? -size - 1 : -1, size, expert_count_, 1};

    views_ = {MapViewToLoopAxes(builder.GetReadView(pattern.rows.node), pattern.rows, node),
              MapViewToLoopAxes(builder.GetReadView(pattern.index.node), pattern.index, node),
              builder.GetWriteView(id)};
    loops_.push_back({.count = {1, /*scaled=*/true}});
    for (const View& view : views_) loops_.back().strides.push_back(view.document_stride);
    for (int axis = 0; axis + 1 < node.rank(); ++axis) {
      loops_.push_back({scales_.AddLoop(node.shape[axis], builder.GetExtent(id, axis))});
      for (const View& view : views_) loops_.back().strides.push_back(view.strides[axis]);
    }
    const int64_t row_count = builder.block_size() * node.size() / columns_;
    ends_ = builder.AllocateScratch((expert_count_ + 1) * sizeof(int64_t));
    result_offsets_ = builder.AllocateScratch(row_count * sizeof(int64_t));
    sorted_rows_ = builder.AllocateScratch(row_count * k_ * sizeof(float));
    sorted_results_ = builder.AllocateScratch(row_count * columns_ * sizeof(float));
  }

  void Run(const Frame& frame) const override {
    SortRows(frame);
    const int64_t* ends = frame.GetData<const int64_t>(ends_);
    const double flops = 2.0 * static_cast<double>(ends[expert_count_] * matrix_cells_);
    ParallelFor(frame.pool, expert_count_ + 1, flops, [&](int64_t first, int64_t end, int) {
      for (int64_t expert = first; expert < end; ++expert) {
        MultiplyRows(frame, expert, expert == 0 ? 0 : ends[expert - 1], ends[expert]);
      }
    });
  }

 private:
  enum ExpertBuffer : uint8_t { kRows, kIndex, kProducts, kBufferCount };
  using Offsets = std::array<int64_t, kBufferCount>;

  // An index that is out of range selects an additional matrix of zeros.
  void PackExperts(const Operand& table, int reduced_axis, StepBuilder& builder) {
    Axes order;
    for (const int axis : {Operand::kIndexed, reduced_axis, reduced_axis - 1}) {
      order.push_back(static_cast<int>(std::ranges::find(table.axes, axis) - table.axes.begin()));
    }
    const Array weights = builder.GetConstant(table.node).Transpose(order);
    expert_count_ = weights.shape()[0];
    weights_ = builder.PackWeights(weights, "experts", [&] {
      const std::shared_ptr<std::byte> memory =
          AllocateAligned((expert_count_ + 1) * matrix_cells_ * sizeof(float));
      auto* panels = reinterpret_cast<float*>(memory.get());
      const Strides& strides = weights.strides();
      for (int64_t expert = 0; expert < expert_count_; ++expert, panels += matrix_cells_) {
        const Array matrix =
            weights.View({k_, columns_}, {strides[1], strides[2]}, expert * strides[0])
                .ConvertTo(CellType::kFloat);
        kernels_.pack(
            {k_, columns_, static_cast<const float*>(matrix.data()), columns_, 1, panels, 0, k_});
      }
      std::fill_n(panels, matrix_cells_, 0.0F);
      return memory;
    });
  }

  int64_t GetExpert(const Frame& frame, int64_t offset) const {
    const View& view = views_[kIndex];
    const double index = view.cell == CellType::kFloat ? frame.GetData<const float>(view)[offset]
                                                       : frame.GetData<const double>(view)[offset];
    return index_range_.Contains(index) ? index_range_.GetOffset(index) : expert_count_;
  }

  // A counting sort. Afterwards, `ends_` contains the end of the rows of each expert.
  void SortRows(const Frame& frame) const {
    LoopScales::Values scales;
    scales[0] = frame.document_count;
    scales_.Evaluate(frame, scales);
    const std::span next_rows(frame.GetData<int64_t>(ends_), expert_count_ + 1);
    std::ranges::fill(next_rows, 0);
    ForEachIteration(loops_, scales, Offsets{}, [&](const Offsets& offsets) {
      ++next_rows[GetExpert(frame, offsets[kIndex])];
    });
    int64_t row_count = 0;
    for (int64_t& next : next_rows) row_count += std::exchange(next, row_count);
    const int64_t k_stride = views_[kRows].strides.back();
    ForEachIteration(loops_, scales, Offsets{}, [&](const Offsets& offsets) {
      const int64_t row = next_rows[GetExpert(frame, offsets[kIndex])]++;
      frame.GetData<int64_t>(result_offsets_)[row] = offsets[kProducts];
      const float* from = frame.GetData<const float>(views_[kRows]) + offsets[kRows];
      float* to = frame.GetData<float>(sorted_rows_) + row * k_;
      if (k_stride == 1) {
        std::copy_n(from, k_, to);
      } else {
        for (int64_t i = 0; i < k_; ++i) to[i] = from[i * k_stride];
      }
    });
  }

  void MultiplyRows(const Frame& frame, int64_t expert, int64_t begin, int64_t end) const {
    if (begin == end) return;
    float* results = frame.GetData<float>(sorted_results_);
    kernels_.gemm({.rows = end - begin,
                   .columns = columns_,
                   .k = k_,
                   .a = frame.GetData<const float>(sorted_rows_) + begin * k_,
                   .a_row_stride = k_,
                   .b = static_cast<const float*>(weights_.get()) + expert * matrix_cells_,
                   .packed_k = k_,
                   .c = results + begin * columns_,
                   .c_row_stride = columns_});
    for (int64_t row = begin; row < end; ++row) {
      std::copy_n(results + row * columns_, columns_,
                  frame.GetData<float>(views_[kProducts]) +
                      frame.GetData<const int64_t>(result_offsets_)[row]);
    }
  }

  GemmKernels<float> kernels_;
  int64_t k_ = 0;
  int64_t columns_ = 0;
  int64_t matrix_cells_ = 0;  // Packed.
  int64_t expert_count_ = 0;
  std::shared_ptr<const void> weights_;
  IndexRange index_range_;
  std::array<View, kBufferCount> views_;
  LoopScales scales_;  // Scale 0 is the document count.
  LoopNest loops_;     // Over the rows.
  BufferId ends_ = 0;
  BufferId result_offsets_ = 0;
  BufferId sorted_rows_ = 0;
  BufferId sorted_results_ = 0;
};

}  // namespace

void SelectExpertKernels(PlanningContext& context) {
  for (const NodeId id : context.uses.nodes()) {
    if (!IsUnselectedContraction(context, id) ||
        context.extents.HasReductionExtent(context.graph(), id)) {
      continue;
    }
    const Node& node = context.graph()[id];
    const std::optional<ExpertPattern> pattern = MatchExperts(context.graph(), node);
    if (!pattern) continue;
    context.selection.AddMatch(
        {.results = {id},
         .intermediates = {pattern->gather},
         .inputs = {pattern->rows.node, pattern->index.node},
         .honors_row_extent = node.rank() > 1,
         .build = [pattern = *pattern, id, &node](StepBuilder& builder) {
           builder.AddStep(std::make_unique<ExpertGemmStep>(pattern, id, builder),
                           absl::StrCat("expert matmul ", node.size() / node.shape.back(), "x",
                                        node.reduced[0], "x", node.shape.back()),
                           2.0 * static_cast<double>(CountCells(node.GetLoopShape())));
         }});
  }
}

}  // namespace oi
