// A gather copies contiguous slices of a table. Its three steps differ in how they compute offsets.
#include <algorithm>
#include <array>
#include <utility>

#include "engine/kernels/gather_copy.h"
#include "engine/loop_scales.h"
#include "engine/planner/step_builder.h"
#include "engine/steps/fallback_steps.h"
#include "tensor/loop_nest.h"
#include "tensor/quantized_matrix.h"

namespace oi {
namespace {

// The buffer indexes in the loop nest. Further index operands follow kFirstIndex.
constexpr size_t kResult = 0;
constexpr size_t kTable = 1;
constexpr size_t kFirstIndex = 2;

struct GatherLayout {
  std::vector<View> views;  // With one stride per dimension of the node.
  std::vector<IndexRange> ranges;
  GatherKernels kernels;
  LoopScales scales;  // Scale 0 is the document count.
  LoopNest outer;
  Loop rows;
  int64_t slice_length = 1;                        // In cells.
  std::optional<QuantizedMatrix> quantized_table;  // If set, the table has no buffer.
};

void BuildLoopNest(GatherLayout& gather, const Shape& shape, const Extents& extents,
                   bool is_batched) {
  LoopNest loops = {{.count = {1, is_batched}}};
  for (const View& view : gather.views) loops[0].strides.push_back(view.document_stride);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    loops.push_back({.count = gather.scales.AddLoop(shape[axis], extents[axis])});
    for (const View& view : gather.views) loops.back().strides.push_back(view.strides[axis]);
  }
  gather.outer = MergeLoops(std::move(loops));
  Strides slice_strides(gather.views.size());
  slice_strides[kResult] = slice_strides[kTable] = 1;
  if (!gather.outer.empty() && gather.outer.back().strides == slice_strides &&
      !gather.outer.back().count.scaled) {
    gather.slice_length = TakeInnermostLoop(gather.outer, slice_strides.size()).count.factor;
  }
  gather.rows = TakeInnermostLoop(gather.outer, slice_strides.size());
}

// Returns the cells of `table` if they are quantised and its slices are contiguous, or else null.
const Array* FindQuantizedTable(const Graph& graph, const Operand& table) {
  const auto* constant = graph[table.node].As<ConstantOp>();
  const bool is_quantized = constant != nullptr && constant->value.quantized() != nullptr &&
                            table.axes.back() != Operand::kIndexed &&
                            constant->value.strides().back() == 1;
  return is_quantized ? &constant->value : nullptr;
}

GatherLayout MakeGatherLayout(StepBuilder& builder, NodeId id) {
  const Graph& graph = builder.graph();
  const Node& node = graph[id];
  const Operand& table = node.operands[0];
  const Array* quantized = FindQuantizedTable(graph, table);
  const View table_view = quantized != nullptr ? View{.offset = quantized->quantized_offset(),
                                                      .strides = quantized->strides()}
                                               : builder.GetTableView(table.node);
  GatherLayout gather{
      .views = {builder.GetWriteView(id), MapViewToLoopAxes(table_view, table, node)},
      .kernels = GatherKernels::Select(builder.simd(), table_view.cell)};
  if (quantized != nullptr) gather.quantized_table = *quantized->quantized();
  for (size_t dimension = 0; dimension < table.axes.size(); ++dimension) {
    if (table.axes[dimension] != Operand::kIndexed) continue;
    const Operand& index = node.operands[1 + gather.ranges.size()];
    const int64_t size = graph[table.node].shape[dimension];
    const int64_t lowest = node.As<GatherOp>()->from_end ? -size : 0;
    gather.views.push_back(MapViewToLoopAxes(builder.GetReadView(index.node), index, node));
    gather.ranges.push_back({static_cast<double>(lowest - 1), static_cast<double>(size), size,
                             table_view.strides[dimension]});
  }
  return gather;
}

template <typename T>
void AddOffsets(const IndexRange& range, const T* indexes, int64_t stride,
                std::span<int64_t> offsets) {
  for (int64_t& offset : offsets) {
    const bool in_range = offset != SliceCopyParams::kOutOfRange && range.Contains(*indexes);
    offset = in_range ? offset + range.GetOffset(*indexes) : SliceCopyParams::kOutOfRange;
    indexes += stride;
  }
}

// The base address of a view, with the cell size precomputed.
class BufferAddress {
 public:
  explicit BufferAddress(const View& view)
      : buffer_(view.buffer),
        cell_bytes_(static_cast<int32_t>(GetCellBytes(view.cell))),
        offset_(view.offset * cell_bytes_) {}

  std::byte* GetData(const Frame& frame, int64_t cell = 0) const {
    return frame.buffers[buffer_] + (offset_ + cell * cell_bytes_);
  }

 private:
  BufferId buffer_;
  int32_t cell_bytes_;
  int64_t offset_;
};

// A gather in which each row of indexes reads one table, such as an embedding lookup.
class LookupStep final : public Step {
 public:
  static bool CanHandleGather(const GatherLayout& gather) {
    return !gather.quantized_table && gather.ranges.size() == 1 && gather.rows.strides[kTable] == 0;
  }

  explicit LookupStep(const GatherLayout& gather)
      : kernel_(gather.views[kFirstIndex].cell == CellType::kFloat
                    ? gather.kernels.lookup_by_float
                    : gather.kernels.lookup_by_double),
        lookup_{gather.ranges[0], gather.slice_length, gather.rows.strides[kFirstIndex],
                gather.rows.strides[kResult]},
        result_(gather.views[kResult]),
        table_(gather.views[kTable]),
        indexes_(gather.views[kFirstIndex]),
        count_(gather.rows.count),
        scales_(gather.scales),
        outer_(gather.outer) {}

  void Run(const Frame& frame) const override {
    LoopScales::Values scales;
    scales[0] = frame.document_count;
    scales_.Evaluate(frame, scales);
    const int64_t count = count_.Resolve(scales);
    using Offsets = std::array<int64_t, kFirstIndex + 1>;
    ForEachIteration(outer_, scales, Offsets{}, [&](const Offsets& offsets) {
      kernel_(lookup_, table_.GetData(frame, offsets[kTable]),
              indexes_.GetData(frame, offsets[kFirstIndex]),
              result_.GetData(frame, offsets[kResult]), count);
    });
  }

 private:
  GatherKernels::LookupKernel kernel_;
  LookupParams lookup_;
  BufferAddress result_;
  BufferAddress table_;
  BufferAddress indexes_;
  TripCount count_;
  LoopScales scales_;
  LoopNest outer_;
};

// A gather with constant indexes. The slice offsets for one document are precomputed.
class ConstantGatherStep final : public Step {
 public:
  static bool CanHandleGather(const Graph& graph, const Node& node) {
    constexpr int64_t kMaxCellCount = 1 << 18;
    const auto is_constant = [&](const Operand& x) {
      return graph[x.node].stage == Stage::kConstant;
    };
    return node.size() <= kMaxCellCount && FindQuantizedTable(graph, node.operands[0]) == nullptr &&
           std::all_of(node.operands.begin() + 1, node.operands.end(), is_constant);
  }

  // The loops of `gather` must cover one document, and its result must be row-major.
  ConstantGatherStep(const GatherLayout& gather, const StepBuilder& builder)
      : kernel_(gather.kernels.copy_slices),
        result_(gather.views[kResult]),
        table_(gather.views[kTable]),
        result_stride_(gather.views[kResult].document_stride),
        table_stride_(gather.views[kTable].document_stride),
        slice_length_(gather.slice_length) {
    const int64_t row_count = gather.rows.count.factor;
    const int64_t iteration_count = CountIterations(gather.outer, {});
    for (int64_t iteration = 0; iteration < iteration_count; ++iteration) {
      const int64_t first = ComputeIterationOffset(gather.outer, {}, iteration, kTable);
      for (int64_t i = 0; i < row_count; ++i)
        offsets_.push_back(first + i * gather.rows.strides[kTable]);
    }
    for (size_t buffer = kFirstIndex; buffer < gather.views.size(); ++buffer) {
      const View& view = gather.views[buffer];
      const std::vector<double> indexes = builder.GetConstantBuffer(view.buffer).ToDoubles();
      for (int64_t iteration = 0; iteration < iteration_count; ++iteration) {
        AddOffsets(
            gather.ranges[buffer - kFirstIndex],
            &indexes[view.offset + ComputeIterationOffset(gather.outer, {}, iteration, buffer)],
            gather.rows.strides[buffer],
            std::span(offsets_).subspan(iteration * row_count, row_count));
      }
    }
  }

  void Run(const Frame& frame) const override {
    for (int64_t i = 0; i < frame.document_count; ++i) {
      kernel_({table_.GetData(frame, i * table_stride_), offsets_.data(), std::ssize(offsets_),
               slice_length_, result_.GetData(frame, i * result_stride_), slice_length_});
    }
  }

 private:
  void (*kernel_)(const SliceCopyParams&);
  BufferAddress result_;
  BufferAddress table_;
  int64_t result_stride_;
  int64_t table_stride_;
  int64_t slice_length_;
  std::vector<int64_t> offsets_;
};

// The general case. It computes kChunkSize offsets at a time.
class GatherStep final : public Step {
 public:
  explicit GatherStep(GatherLayout gather)
      : gather_(std::move(gather)),
        result_(gather_.views[kResult]),
        table_(gather_.views[kTable]) {}

  void Run(const Frame& frame) const override {
    LoopScales::Values scales;
    scales[0] = frame.document_count;
    gather_.scales.Evaluate(frame, scales);
    const int64_t row_count = gather_.rows.count.Resolve(scales);
    for (int64_t iteration = 0, iteration_count = CountIterations(gather_.outer, scales);
         iteration < iteration_count; ++iteration) {
      for (int64_t row = 0; row < row_count; row += kChunkSize) {
        CopyRows(frame, scales, iteration, row, std::min(kChunkSize, row_count - row));
      }
    }
  }

 private:
  static constexpr int64_t kChunkSize = 64;

  void CopyRows(const Frame& frame, std::span<const int64_t> scales, int64_t iteration, int64_t row,
                int64_t count) const {
    const Strides& strides = gather_.rows.strides;
    const auto get_start_offset = [&](size_t buffer) {
      return ComputeIterationOffset(gather_.outer, scales, iteration, buffer) +
             row * strides[buffer];
    };
    std::array<int64_t, kChunkSize> chunk;
    const std::span offsets(chunk.data(), count);
    for (int64_t i = 0; i < count; ++i) offsets[i] = i * strides[kTable];
    for (size_t buffer = kFirstIndex; buffer < strides.size(); ++buffer) {
      const View& view = gather_.views[buffer];
      const IndexRange& range = gather_.ranges[buffer - kFirstIndex];
      if (view.cell == CellType::kFloat) {
        AddOffsets(range, frame.GetData<const float>(view) + get_start_offset(buffer),
                   strides[buffer], offsets);
      } else {
        AddOffsets(range, frame.GetData<const double>(view) + get_start_offset(buffer),
                   strides[buffer], offsets);
      }
    }
    if (gather_.quantized_table) {
      return DecodeSlices(gather_.views[kTable].offset + get_start_offset(kTable), offsets,
                          frame.GetData<float>(gather_.views[kResult]) + get_start_offset(kResult));
    }
    gather_.kernels.copy_slices({table_.GetData(frame, get_start_offset(kTable)), offsets.data(),
                                 count, gather_.slice_length,
                                 result_.GetData(frame, get_start_offset(kResult)),
                                 strides[kResult]});
  }

  void DecodeSlices(int64_t table_offset, std::span<const int64_t> offsets, float* result) const {
    for (const int64_t offset : offsets) {
      const std::span slice(result, gather_.slice_length);
      if (offset == SliceCopyParams::kOutOfRange) {
        std::ranges::fill(slice, 0);
      } else if (const auto& table = gather_.quantized_table) {
        table->Decode(table_offset + offset, slice);
      }
      result += gather_.rows.strides[kResult];
    }
  }

  GatherLayout gather_;
  BufferAddress result_;
  BufferAddress table_;
};

void BuildGather(StepBuilder& builder, NodeId id) {
  const Node& node = builder.graph()[id];
  GatherLayout gather = MakeGatherLayout(builder, id);
  const Extents extents = builder.GetExtents(id);
  if (ConstantGatherStep::CanHandleGather(builder.graph(), node) &&
      std::ranges::count(extents, std::optional<Extent>()) == node.rank()) {
    BuildLoopNest(gather, node.shape, extents, /*is_batched=*/false);
    return builder.AddStep(std::make_unique<ConstantGatherStep>(gather, builder), "pick", 0);
  }
  BuildLoopNest(gather, node.shape, extents, builder.block_size() > 1);
  if (LookupStep::CanHandleGather(gather)) {
    builder.AddStep(std::make_unique<LookupStep>(gather), "lookup", 0);
  } else {
    const char* label = gather.quantized_table ? "quantized lookup" : "gather";
    builder.AddStep(std::make_unique<GatherStep>(std::move(gather)), label, 0);
  }
}

}  // namespace

KernelMatch MakeGatherMatch(const Graph& graph, NodeId id) {
  KernelMatch match = MakeSingleNodeMatch(graph, id, BuildGather);
  match.allows_strided_results = !ConstantGatherStep::CanHandleGather(graph, graph[id]);
  match.honors_row_extent = true;
  return match;
}

}  // namespace oi
