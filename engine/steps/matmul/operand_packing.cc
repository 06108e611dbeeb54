#include "engine/steps/matmul/operand_packing.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/kernels/gemm.h"

namespace oi {
namespace {

// Packs every matrix of a B operand. In `loops_`, kA is the source, kB the panels, and kC the
// reduction index.
template <typename T>
class OperandPacker {
 public:
  // If `uses_extents`, only the cells within the extents of the loops are packed.
  OperandPacker(GemmShape& shape, SimdTarget simd, bool uses_extents = false)
      : kernels_(GemmKernels<T>::Select(simd)),
        uses_extents_(uses_extents),
        k_(shape.reduction.back()),
        columns_(shape.columns) {
    packing_ = {.k = shape.reduction.back().size(),
                .columns = shape.columns.size(),
                .src_k_stride = shape.reduction.back().strides[kB],
                .src_column_stride = shape.columns.strides[kB],
                .total_k = shape.GetReductionSize()};
    int64_t reduction_size = 1;
    for (auto loop = shape.reduction.rbegin(); loop != shape.reduction.rend(); ++loop) {
      // The reduction index is tracked separately from the offset, since panels differ in width.
      if (reduction_size > 1)
        loops_.push_back(GemmLoop(loop->size(), {loop->strides[kB], 0, reduction_size}));
      loop->strides[kB] = std::exchange(reduction_size, reduction_size * loop->size());
    }
    cell_count_ = reduction_size * kernels_.RoundUpToLanes(shape.columns.size());
    for (auto loop = shape.outer.rbegin(); loop != shape.outer.rend(); ++loop) AddBatchLoop(*loop);
    AddBatchLoop(shape.documents);
  }

  // Per document.
  size_t bytes() const { return cell_count_ * sizeof(T); }

  std::string GetFormatKey() const {
    std::string format =
        absl::StrCat("panels of ", sizeof(T), " ", packing_.k, "*", packing_.src_k_stride, " ",
                     packing_.columns, "*", packing_.src_column_stride);
    for (const GemmLoop& loop : loops_) {
      absl::StrAppend(&format, " ", loop.size(), "*", loop.strides[kA], "*", loop.strides[kB]);
    }
    return format;
  }

  void Pack(const T* from, T* to, const Frame& frame) const {
    ForEachIteration(loops_, frame, GemmOffsets{}, [&](const GemmOffsets& offsets) {
      PackParams<T> packing = packing_;
      if (uses_extents_) {
        packing.k = k_.GetTripCount(frame);
        packing.columns = columns_.GetTripCount(frame);
      }
      packing.src = from + offsets[kA];
      packing.dst = to + offsets[kB];
      packing.k_offset = offsets[kC];
      kernels_.pack(packing);
    });
  }

 private:
  // Stores the matrices along `loop` consecutively.
  void AddBatchLoop(GemmLoop& loop) {
    if (loop.strides[kB] == 0) return;
    loops_.insert(loops_.begin(),
                  GemmLoop(loop.size(), {loop.strides[kB], cell_count_}, loop.count.scaled));
    if (uses_extents_) loops_.front().extent = loop.extent;
    loop.strides[kB] = std::exchange(cell_count_, cell_count_ * loop.size());
  }

  GemmKernels<T> kernels_;
  bool uses_extents_;
  GemmLoop k_;
  GemmLoop columns_;
  PackParams<T> packing_;
  GemmLoops loops_;
  int64_t cell_count_ = 0;
};

template <typename T>
class PackStep : public Step {
 public:
  PackStep(OperandPacker<T> packer, View from, BufferId to)
      : packer_(std::move(packer)), from_(std::move(from)), to_(to) {}

  void Run(const Frame& frame) const override {
    packer_.Pack(frame.GetData<const T>(from_), frame.GetData<T>(to_), frame);
  }

 private:
  OperandPacker<T> packer_;
  View from_;
  BufferId to_;
};

}  // namespace

int64_t GemmShape::GetReductionSize() const {
  int64_t count = 1;
  for (const GemmLoop& loop : reduction) count *= loop.size();
  return count;
}

template <typename T>
PackedOperand PackWeights(const Array& weights, GemmShape& shape, StepBuilder& builder) {
  const OperandPacker<T> packer(shape, builder.simd());
  return {.weights = builder.PackWeights(weights, packer.GetFormatKey(), [&] {
    std::shared_ptr<std::byte> panels = AllocateAligned(packer.bytes());
    packer.Pack(static_cast<const T*>(weights.data()), reinterpret_cast<T*>(panels.get()), {});
    return panels;
  })};
}

template <typename T>
PackedOperand PackRuntimeOperand(const View& value, GemmShape& shape, StepBuilder& builder) {
  const Stage stage = value.document_stride == 0 ? Stage::kQuery : Stage::kDocument;
  OperandPacker<T> packer(shape, builder.simd(), /*uses_extents=*/stage == builder.stage());
  const BufferId panels = builder.AllocateScratch(
      packer.bytes() * (stage == Stage::kQuery ? 1 : builder.block_size()), stage);
  builder.AddStep(std::make_unique<PackStep<T>>(std::move(packer), value, panels), "pack", 0,
                  stage);
  return {.view = {.buffer = panels}};
}

std::shared_ptr<const void> CopyWeights(const Array& weights, CellType cell, StepBuilder& builder) {
  return builder.PackWeights(weights, absl::StrCat("rows of ", ToString(cell)), [&] {
    const std::shared_ptr<std::byte> rows = AllocateAligned(weights.size() * GetCellBytes(cell));
    CopyCells(weights, cell, rows.get(), ComputeRowMajorStrides(weights.shape()));
    return rows;
  });
}

template PackedOperand PackWeights<float>(const Array&, GemmShape&, StepBuilder&);
template PackedOperand PackWeights<double>(const Array&, GemmShape&, StepBuilder&);
template PackedOperand PackRuntimeOperand<float>(const View&, GemmShape&, StepBuilder&);
template PackedOperand PackRuntimeOperand<double>(const View&, GemmShape&, StepBuilder&);

}  // namespace oi
