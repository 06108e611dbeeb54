#include "engine/steps/matmul/gemm_step.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/kernels/gemm.h"
#include "engine/steps/matmul/compressed_weights.h"
#include "engine/steps/matmul/gemm_partition.h"
#include "engine/steps/matmul/gemv_step.h"
#include "engine/steps/matmul/operand_packing.h"
#include "expression/expr.h"

namespace oi {
namespace {

// In a shorter row, finding the zeros costs as much as multiplying by them.
constexpr int64_t kMinSparseRowLength = 64;

// Larger weights do not stay in the L2 cache between calls.
constexpr int64_t kMaxCachedWeightBytes = int64_t{5} << 18;

// For a single row, the GEMV kernel on one thread is faster than several threads on fewer weights.
constexpr int64_t kMinParallelWeightCount = int64_t{1} << 19;

template <typename T>
struct GemmCalls {
  void (*kernel)(const GemmParams<T>&) = nullptr;
  int64_t panel_width = 1;
  GemmParams<T> gemm;  // Excludes the pointers, and the fields that Run() derives from the loops.
  std::vector<KSegment> k_segments;
  GemmLoop k_loop;
  GemmLoop column_loop;
  GemmLoopNest single_document_nest;
  GemmLoopNest batch_nest;
  View a;
  PackedOperand b;
  std::optional<CompressedOperand> compressed_b;  // If set, `b` is unused.
  View c;
  BoundEpilogue epilogue;
};

template <typename T>
class GemmStep : public Step {
 public:
  explicit GemmStep(GemmCalls<T> calls) : calls_(std::move(calls)) {
    calls_.gemm.k_segments = calls_.k_segments;
  }

  void Run(const Frame& frame) const override {
    const GemmLoopNest& nest =
        frame.document_count == 1 ? calls_.single_document_nest : calls_.batch_nest;
    const int64_t k = calls_.k_loop.GetTripCount(frame);
    const GemmRowShape shape{calls_.column_loop.GetTripCount(frame), calls_.panel_width,
                             2 * k * std::max<int64_t>(std::ssize(calls_.k_segments), 1)};
    ForEachGemmBlock(nest, shape, frame, [&](const GemmBlock& block) {
      GemmParams<T> gemm = calls_.gemm;
      gemm.rows = block.rows;
      gemm.columns = block.columns;
      gemm.k = k;
      gemm.a = frame.GetData<const T>(calls_.a) + block.offsets[kA];
      gemm.a_row_stride = nest.rows.strides[kA];
      gemm.b_row_stride = nest.rows.strides[kB];
      gemm.c = frame.GetData<T>(calls_.c) + block.offsets[kC] + block.first_column;
      gemm.c_row_stride = nest.rows.strides[kC];
      gemm.epilogue = calls_.epilogue.template Resolve<T>(frame, nest.rows, block);
      if constexpr (std::is_same_v<T, float>) {
        if (calls_.compressed_b) return calls_.compressed_b->Multiply(gemm, block, frame);
      }
      gemm.b = calls_.b.template GetData<T>(frame) + block.offsets[kB] +
               block.first_column * std::max<int64_t>(gemm.packed_k, 1);
      calls_.kernel(gemm);
    });
  }

 private:
  GemmCalls<T> calls_;
};

template <typename T>
class GemmPlanner {
 public:
  GemmPlanner(const MatMulPattern& pattern, StepBuilder& builder)
      : pattern_(pattern),
        builder_(builder),
        node_(builder.graph()[pattern.contraction]),
        kernels_(GemmKernels<T>::Select(builder.simd())),
        has_weights_(builder.graph()[pattern.b.node].stage == Stage::kConstant) {
    for (const int64_t size : node_.GetLoopShape()) loops_.emplace_back(size);
  }

  void AddSteps() {
    BindBuffers();
    const bool use_dots = ShouldUseDots();
    GemmShape shape = use_dots ? PrepareDots() : PrepareTiles();
    calls_.kernel = use_dots ? kernels_.dot_products : kernels_.gemm;
    calls_.panel_width = kernels_.panel_width;
    calls_.k_loop = shape.reduction.back();
    calls_.column_loop = shape.columns;
    calls_.gemm.columns = shape.columns.size();
    calls_.gemm.a_k_stride = calls_.k_loop.strides[kA];
    calls_.gemm.b_k_stride = calls_.k_loop.strides[kB];
    if (shape.reduction.size() > 1) {
      ForEachIteration(std::span(shape.reduction).first(shape.reduction.size() - 1), Frame{},
                       GemmOffsets{}, [&](const GemmOffsets& offsets) {
                         calls_.k_segments.push_back({offsets[kA], offsets[kB]});
                       });
    }
    calls_.single_document_nest = MakeLoopNest(shape.outer, use_dots);
    shape.outer.insert(shape.outer.begin(), shape.documents);
    calls_.batch_nest = MakeLoopNest(shape.outer, use_dots);

    const int64_t columns = CountCellsInAxes(node_.rank() - pattern_.column_rank, node_.rank());
    builder_.AddStep(
        MakeStep(),
        absl::StrCat(use_dots ? "dots " : "matmul ", node_.size() / columns, "x",
                     CountCells(node_.reduced), "x", columns,
                     calls_.compressed_b
                         ? absl::StrCat(", ", calls_.compressed_b->bits(), "-bit weights")
                         : ""),
        2.0 * static_cast<double>(CountCells(node_.GetLoopShape())));
  }

 private:
  std::unique_ptr<Step> MakeStep() const {
    auto step = std::make_unique<GemmStep<T>>(calls_);
    const GemmParams<T>& gemm = calls_.gemm;
    const bool is_dense_layer = has_weights_ && gemm.packed_k == calls_.k_loop.size() &&
                                gemm.columns == node_.size() && gemm.a_k_stride == 1 &&
                                calls_.k_loop.extent == nullptr;
    if constexpr (std::is_same_v<T, float>) {
      if (is_dense_layer && (builder_.thread_count() == 1 ||
                             gemm.packed_k * gemm.columns < kMinParallelWeightCount)) {
        return MakeGemvStep(Gemv(builder_.simd(), MakeGemvParams()), calls_.a,
                            calls_.epilogue.addends, calls_.c, std::move(step));
      }
    }
    return step;
  }

  Gemv::Params MakeGemvParams() const {
    const GemmParams<T>& gemm = calls_.gemm;
    const std::span panels(static_cast<const float*>(calls_.b.weights.get()),
                           gemm.packed_k * kernels_.RoundUpToLanes(gemm.columns));
    return {.panels = panels.data(),
            .k = gemm.packed_k,
            .columns = gemm.columns,
            .activation = pattern_.epilogue.activation,
            .skip_zeros = gemm.packed_k >= kMinSparseRowLength &&
                          IsLikelySparse(builder_.graph(), pattern_.a.node) &&
                          std::ranges::all_of(panels, [](float x) { return std::isfinite(x); }),
            .prefetch_weights = builder_.weight_bytes() > kMaxCachedWeightBytes};
  }

  int64_t CountCellsInAxes(int first_axis, int end_axis) const {
    return CountCells({node_.shape.begin() + first_axis, node_.shape.begin() + end_axis});
  }

  void BindBuffer(int buffer, const Operand& operand, const View& view) {
    SetStrides(buffer, operand, view, loops_, documents_);
  }

  View ReadOperand(const Operand& operand) {
    const View view = builder_.GetReadView(operand.node);
    return view.cell == node_.cell ? view : builder_.ReadRowMajor(operand.node, node_.cell);
  }

  void BindBuffers() {
    const Epilogue& epilogue = pattern_.epilogue;
    calls_.a = ReadOperand(pattern_.a);
    BindBuffer(kA, pattern_.a, calls_.a);
    if (!has_weights_) {
      calls_.b.view = ReadOperand(pattern_.b);
      BindBuffer(kB, pattern_.b, calls_.b.view);
    }
    calls_.c = builder_.GetWriteView(epilogue.result);
    const Operand result{epilogue.result, MakeAxisRange(0, node_.rank())};
    BindBuffer(kC, result, calls_.c);
    calls_.epilogue = BindEpilogue(epilogue, loops_, documents_, builder_);
    // The layout of a packed operand depends on its column count, so one that is packed at an
    // earlier stage has all its columns.
    const bool is_b_current = builder_.graph()[pattern_.b.node].stage == node_.stage;
    ApplyExtent(result, 0, node_.rank() - (is_b_current ? 0 : pattern_.column_rank), builder_,
                loops_);
    ApplyLoopExtents(pattern_.contraction, node_.rank(), node_.rank() + 1, builder_, loops_);
  }

  // Returns the weights transposed to loop axis order, and sets the kB strides accordingly.
  Array BindWeights(bool row_major) {
    Axes order = MakeAxisRange(0, static_cast<int>(pattern_.b.axes.size()));
    std::ranges::sort(order, {}, [&](int dimension) { return pattern_.b.axes[dimension]; });
    const Array weights = builder_.GetConstant(pattern_.b.node).Transpose(order);
    Operand sorted = pattern_.b;
    std::ranges::sort(sorted.axes);
    BindBuffer(
        kB, sorted,
        {.strides = row_major ? ComputeRowMajorStrides(weights.shape()) : weights.strides()});
    return weights;
  }

  GemmLoops GetReductionLoops() const {
    return MergeGemmLoops({loops_.begin() + node_.rank(), loops_.end()});
  }

  // Compares vector instruction counts per row. A horizontal sum costs about 6 instructions.
  bool ShouldUseDots() const {
    if (pattern_.column_rank == 0) return true;
    const GemmLoops reduction = GetReductionLoops();
    if (reduction.size() > 1 || reduction[0].strides[kA] != 1) return false;
    if (!has_weights_ && reduction[0].strides[kB] != 1) return false;
    const int64_t k = reduction[0].size();
    const int64_t columns = CountCellsInAxes(node_.rank() - pattern_.column_rank, node_.rank());
    return columns * (2 * kernels_.RoundUpToLanes(k) / kernels_.lanes + 6) <
           k * kernels_.RoundUpToLanes(columns) / kernels_.lanes;
  }

  GemmShape PrepareDots() {
    if (has_weights_) {
      calls_.b.weights = CopyWeights(BindWeights(/*row_major=*/true), node_.cell, builder_);
    }
    if (const GemmLoops reduction = GetReductionLoops();
        reduction.size() > 1 || reduction[0].strides[kA] != 1) {
      const auto [operand, view] =
          ReadWithInnermostAxis(pattern_.a, Operand::kIndexed, node_.cell, builder_);
      BindBuffer(kA, operand, calls_.a = view);
    }
    return {.documents = documents_,
            .outer = {loops_.begin(), loops_.begin() + node_.rank()},
            .reduction = GetReductionLoops()};
  }

  // The columns are the trailing dimensions that can be merged into one loop in every buffer.
  GemmShape MakeTileShape() const {
    GemmShape shape{documents_,
                    {loops_.begin(), loops_.begin() + node_.rank() - 1},
                    loops_[node_.rank() - 1],
                    GetReductionLoops()};
    for (int rank = 1;
         rank < pattern_.column_rank && shape.columns.CanMergeWithOuter(shape.outer.back());
         ++rank) {
      shape.columns.MergeWithOuter(shape.outer.back());
      shape.outer.pop_back();
    }
    std::ranges::stable_sort(shape.reduction, {}, &GemmLoop::size);
    return shape;
  }

  // For a single row, decoding is slower than reading float weights that stay in the cache.
  bool TryKeepWeightsCompressed() {
    if (node_.cell != CellType::kFloat ||
        !IsDenseLayer(builder_.graph(), node_, pattern_.a, pattern_.b) ||
        (node_.rank() == 1 && builder_.weight_bytes() <= kMaxCachedWeightBytes)) {
      return false;
    }
    calls_.compressed_b =
        CompressedOperand::Create(GetDenseLayerWeights(pattern_.b, builder_), builder_);
    return calls_.compressed_b.has_value();
  }

  GemmShape PrepareTiles() {
    GemmShape shape;
    if (TryKeepWeightsCompressed()) return MakeTileShape();
    if (has_weights_) {
      // Most weights can be packed without an intermediate copy.
      Array weights = BindWeights(/*row_major=*/false);
      if (weights.cell() != node_.cell || pattern_.column_rank > 1 ||
          weights.quantized() != nullptr) {
        weights = BindWeights(/*row_major=*/true).Decode().ConvertTo(node_.cell);
      }
      shape = MakeTileShape();
      calls_.b = PackWeights<T>(weights, shape, builder_);
    } else {
      shape = MakeTileShape();
      const bool can_load_full_vectors =
          shape.columns.size() % kernels_.lanes == 0 || builder_.HasTailPadding(calls_.b.view);
      if (shape.columns.strides[kB] == 1 && can_load_full_vectors) return shape;
      calls_.b = PackRuntimeOperand<T>(calls_.b.view, shape, builder_);
    }
    calls_.gemm.packed_k = shape.GetReductionSize();
    return shape;
  }

  GemmLoopNest MakeLoopNest(const GemmLoops& loops, bool use_dots) const {
    return use_dots ? MakeGemmLoopNest(loops, builder_.block_size(), {})
                    : MakeGemmLoopNest(loops, builder_.block_size(), {kB});
  }

  const MatMulPattern& pattern_;
  StepBuilder& builder_;
  const Node& node_;
  GemmKernels<T> kernels_;
  bool has_weights_;
  GemmLoops loops_;  // One per loop axis of the node.
  GemmLoop documents_ = MakeDocumentLoop();
  GemmCalls<T> calls_;
};

}  // namespace

bool IsDenseLayer(const Graph& graph, const Node& contraction, const Operand& a, const Operand& b) {
  if (contraction.rank() == 0 || contraction.reduced.size() != 1) return false;
  Axes a_axes = MakeAxisRange(0, contraction.rank());
  a_axes.back() = contraction.rank();
  return a.axes == a_axes && b.axes.size() == 2 && graph[b.node].stage == Stage::kConstant;
}

Array GetDenseLayerWeights(const Operand& b, StepBuilder& builder) {
  return builder.GetConstant(b.node).Transpose(b.axes[0] > b.axes[1] ? Axes{0, 1} : Axes{1, 0});
}

void AddGemmSteps(const MatMulPattern& pattern, StepBuilder& builder) {
  if (builder.graph()[pattern.contraction].cell == CellType::kDouble) {
    GemmPlanner<double>(pattern, builder).AddSteps();
  } else {
    GemmPlanner<float>(pattern, builder).AddSteps();
  }
}

}  // namespace oi
