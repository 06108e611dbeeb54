#include "engine/steps/convolution.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/steps/convolution/window_tiling.h"
#include "engine/steps/matmul/epilogue.h"
#include "engine/steps/matmul/operand_packing.h"
#include "engine/thread_pool.h"
#include "expression/patterns.h"

namespace oi {
namespace {

// The part of the image that one block of tiles reads stays in the L2 cache for all panels.
constexpr int64_t kImageBlockBytes = int64_t{128} << 10;

// A multiple of the panel width of every SIMD target.
constexpr int64_t kColumnBlockSize = 64;

// With at least this many input channels, a copy that makes them contiguous pays off.
constexpr int64_t kMinTransposedChannels = 8;

struct WindowCalls {
  WindowKernel kernel = nullptr;
  WindowParams params;  // Excludes the pointers, the tiles and the column range.
  std::unique_ptr<const WindowTiling> tiling;
  int64_t tile_block_count = 1;
  int64_t column_block_size = 1;
  double flops = 0;  // Per document.
  GemmLoop documents = MakeDocumentLoop();
  GemmLoop groups;
  GemmLoop rows;  // The innermost loop over positions.
  View image;
  PackedOperand weights;
  View result;
  BoundEpilogue epilogue;
};

class WindowStep final : public Step {
 public:
  explicit WindowStep(WindowCalls calls) : calls_(std::move(calls)) {}

  void Run(const Frame& frame) const override {
    const int64_t column_block_count = CeilDiv(calls_.params.columns, calls_.column_block_size);
    const int64_t blocks_per_group = calls_.tile_block_count * column_block_count;
    const int64_t group_count = calls_.groups.size();
    const auto compute_blocks = [&](int64_t begin, int64_t end, int) {
      for (int64_t block = begin; block < end; ++block) {
        GemmOffsets offsets{};
        calls_.documents.Advance(offsets, block / blocks_per_group / group_count);
        calls_.groups.Advance(offsets, block / blocks_per_group % group_count);
        ComputeBlock(frame, offsets, block % blocks_per_group / column_block_count,
                     block % column_block_count);
      }
    };
    ParallelFor(frame.pool, frame.document_count * group_count * blocks_per_group,
                calls_.flops * static_cast<double>(frame.document_count), compute_blocks);
  }

 private:
  void ComputeBlock(const Frame& frame, const GemmOffsets& offsets, int64_t tile_block,
                    int64_t column_block) const {
    const std::span<const WindowTile> tiles = calls_.tiling->tiles();
    WindowParams params = calls_.params;
    params.tiles = {tiles.begin() + std::ssize(tiles) * tile_block / calls_.tile_block_count,
                    tiles.begin() + std::ssize(tiles) * (tile_block + 1) / calls_.tile_block_count};
    params.taps = calls_.tiling->taps();
    params.first_column = column_block * calls_.column_block_size;
    params.end_column = std::min(params.first_column + calls_.column_block_size, params.columns);
    params.a = frame.GetData<const float>(calls_.image) + offsets[kA];
    params.b = static_cast<const float*>(calls_.weights.weights.get()) + offsets[kB];
    params.c = frame.GetData<float>(calls_.result) + offsets[kC];
    params.epilogue = calls_.epilogue.Resolve<float>(frame, calls_.rows, {.offsets = offsets});
    calls_.kernel(params);
  }

  WindowCalls calls_;
};

class WindowPlanner {
 public:
  WindowPlanner(const WindowPattern& pattern, StepBuilder& builder)
      : pattern_(pattern),
        builder_(builder),
        node_(builder.graph()[pattern.reduction]),
        image_(builder.graph()[pattern.image]),
        channel_axis_(node_.rank() - 1) {
    for (const int64_t size : node_.GetLoopShape()) loops_.emplace_back(size);
  }

  void AddSteps(const Epilogue& epilogue) {
    calls_.image = ReadImage();
    const StridedViewOp windows =
        LinearizeIndexes(pattern_.indexes, calls_.image.strides, loops_.size());
    for (size_t axis = 0; axis < loops_.size(); ++axis)
      loops_[axis].strides[kA] = windows.strides[axis];
    calls_.documents.strides[kA] = calls_.image.document_stride;
    reduction_order_ = MakeAxisRange(node_.rank(), static_cast<int>(loops_.size()));
    reduction_order_.SortBy([&](int axis) { return -std::abs(windows.strides[axis]); });
    if (pattern_.weights) BindWeights(*pattern_.weights);
    calls_.tiling =
        std::make_unique<WindowTiling>(pattern_, loops_, reduction_order_, windows.offset);

    calls_.result = builder_.GetWriteView(epilogue.result);
    SetStrides(kC, {epilogue.result, MakeAxisRange(0, node_.rank())}, calls_.result, loops_,
               calls_.documents);
    calls_.epilogue = BindEpilogue(epilogue, loops_, calls_.documents, builder_);
    if (pattern_.has_groups) calls_.groups = loops_[0];
    if (channel_axis_ > (pattern_.has_groups ? 1 : 0)) calls_.rows = loops_[channel_axis_ - 1];

    const int64_t columns = node_.shape.back();
    const int64_t total_k = CountCells(node_.reduced);
    calls_.kernel = SelectWindowKernel(builder_.simd(), pattern_.kind);
    calls_.params = {.a_k_stride = windows.strides[reduction_order_.back()],
                     .total_k = total_k,
                     .columns = columns};
    ChooseBlocks();
    const double flops = calls_.flops =
        (pattern_.weights ? 2.0 : 1.0) * static_cast<double>(CountCells(node_.GetLoopShape()));
    const char* name = !pattern_.weights ? "pool " : is_dense() ? "convolution " : "depthwise ";
    builder_.AddStep(std::make_unique<WindowStep>(std::move(calls_)),
                     absl::StrCat(name, node_.size() / columns, "x", total_k, "x", columns), flops);
  }

 private:
  bool is_dense() const { return pattern_.kind == WindowKind::kDense; }

  // Returns a view of the image in which the axis that the kernel's inner loop reads is contiguous.
  View ReadImage() {
    const View view = builder_.GetReadView(pattern_.image);
    const Strides strides = LinearizeIndexes(pattern_.indexes, view.strides, loops_.size()).strides;
    int inner_axis = channel_axis_;
    if (is_dense()) {
      inner_axis = std::ranges::min(
          MakeAxisRange(node_.rank(), static_cast<int>(loops_.size())), {},
          [&](int axis) { return std::pair(-loops_[axis].size(), std::abs(strides[axis])); });
      if (loops_[inner_axis].size() < kMinTransposedChannels) return view;
    }
    if (strides[inner_axis] == 1) return view;

    Axes order = MakeAxisRange(0, image_.rank());
    order.SortBy([&](int dimension) { return pattern_.indexes[dimension].steps[inner_axis] != 0; });
    View transposed = view;
    Shape shape;
    for (const int dimension : order) {
      transposed.strides[shape.size()] = view.strides[dimension];
      shape.push_back(image_.shape[dimension]);
    }
    View copy = builder_.EnsureRowMajor(transposed, shape, CellType::kFloat);
    const Strides copy_strides = copy.strides;
    for (size_t i = 0; i < order.size(); ++i) copy.strides[order[i]] = copy_strides[i];
    return copy;
  }

  // Packs the weights in `reduction_order_`, and sets the kB strides of the reduced axes and
  // groups.
  void BindWeights(const Operand& operand) {
    Array weights = builder_.GetConstant(operand.node);
    if (weights.cell() != CellType::kFloat) weights = weights.ConvertTo(CellType::kFloat);
    const Strides strides = ComputeLoopStrides(operand, weights.strides(), loops_.size());
    if (is_dense()) {
      GemmShape shape{.columns = GemmLoop(node_.shape.back(), {0, strides[channel_axis_]})};
      if (pattern_.has_groups) shape.outer.push_back(GemmLoop(node_.shape[0], {0, strides[0]}));
      for (const int axis : reduction_order_)
        shape.reduction.push_back(GemmLoop(loops_[axis].size(), {0, strides[axis]}));
      calls_.weights = PackWeights<float>(weights, shape, builder_);
      if (pattern_.has_groups) loops_[0].strides[kB] = shape.outer[0].strides[kB];
    } else {
      Shape shape;
      Strides ordered_strides;
      for (const int axis : reduction_order_) {
        shape.push_back(loops_[axis].size());
        ordered_strides.push_back(strides[axis]);
      }
      shape.push_back(node_.shape.back());
      ordered_strides.push_back(strides[channel_axis_]);
      calls_.weights.weights =
          CopyWeights(weights.View(shape, ordered_strides), CellType::kFloat, builder_);
    }
    int64_t index_stride = 1;
    for (size_t i = reduction_order_.size(); i-- > 0;) {
      GemmLoop& loop = loops_[reduction_order_[i]];
      loop.strides[kB] = std::exchange(index_stride, index_stride * loop.size());
    }
  }

  // Each block of tiles reads all weights, so large weights allow fewer and larger blocks.
  void ChooseBlocks() {
    constexpr int64_t kCellBytes = sizeof(float);
    constexpr int64_t kBlocksPerThread = 2;
    const int64_t columns = calls_.params.columns;
    int64_t block_count = 1;
    if (is_dense()) {
      const int64_t weight_bytes = calls_.params.total_k * columns * kCellBytes;
      block_count = CeilDiv(image_.size() * kCellBytes / calls_.groups.size() + 1,
                            std::max(kImageBlockBytes, weight_bytes));
    }
    calls_.column_block_size = is_dense() ? kColumnBlockSize : columns;
    if (builder_.thread_count() > 1) {
      block_count = std::max(block_count, kBlocksPerThread * builder_.thread_count() /
                                              CeilDiv(columns, calls_.column_block_size));
    }
    calls_.tile_block_count = std::min(block_count, std::ssize(calls_.tiling->tiles()));
  }

  const WindowPattern& pattern_;
  StepBuilder& builder_;
  const Node& node_;
  const Node& image_;
  int channel_axis_;
  GemmLoops loops_;  // One per loop axis of the node.
  Axes reduction_order_;
  WindowCalls calls_;
};

// The kernels address an addend by one position index, so it must have all position axes or none.
Epilogue MatchWindowEpilogue(const PlanningContext& context, const WindowPattern& pattern) {
  const Epilogue unfused{.result = pattern.reduction};
  const Epilogue fused = ExtendEpilogue(context, unfused, /*column_rank=*/1);
  const Axes positions =
      MakeAxisRange(pattern.has_groups ? 1 : 0, context.graph()[pattern.reduction].rank() - 1);
  const auto is_addressable = [&](const Operand& addend) {
    const auto has_axis = [&](int axis) { return HasAxis(addend, axis); };
    return std::ranges::all_of(positions, has_axis) || std::ranges::none_of(positions, has_axis);
  };
  return std::ranges::all_of(fused.addends, is_addressable) ? fused : unfused;
}

}  // namespace

void SelectConvolutionKernels(PlanningContext& context) {
  for (const NodeId id : context.uses.nodes()) {
    if (context.selection.IsSelected(id) || context.extents.HasReductionExtent(context.graph(), id))
      continue;
    std::optional<WindowPattern> pattern = MatchWindows(context.graph(), id, context.simd);
    if (!pattern) continue;
    Epilogue epilogue = MatchWindowEpilogue(context, *pattern);
    KernelMatch match = MakeKernelMatch(epilogue, {pattern->image});
    match.intermediates.append_range(pattern->intermediates);
    match.build = [pattern = *std::move(pattern), epilogue = std::move(epilogue)](
                      StepBuilder& builder) { WindowPlanner(pattern, builder).AddSteps(epilogue); };
    context.selection.AddMatch(std::move(match));
  }
}

}  // namespace oi
