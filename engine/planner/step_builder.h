// Step building, the second half of planning: a KernelMatch looks up its buffers and adds its
// steps.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "engine/simd.h"
#include "engine/step.h"
#include "expression/graph.h"

namespace oi {

// All memory obtained by a match is reserved from its first step to its last, and the memory that
// it writes does not overlap the memory that it reads.
class StepBuilder {
 public:
  virtual ~StepBuilder() = default;

  virtual const Graph& graph() const = 0;
  virtual SimdTarget simd() const = 0;

  // The number of workers in ParallelFor(), each of which needs its own scratch memory.
  virtual int thread_count() const = 0;

  // The stage of the match's results: kQuery or kDocument.
  virtual Stage stage() const = 0;

  // The maximum of Frame::document_count for the steps of this match.
  virtual int64_t block_size() const = 0;

  // The total size of the constant operands of all contractions in the plan.
  virtual int64_t weight_bytes() const = 0;

  // `id` is an input of the match or a constant. The view may have zero or negative strides.
  virtual View GetReadView(NodeId id) = 0;

  // GetReadView(), except that a constant keeps its cell type, even a narrow one.
  virtual View GetTableView(NodeId id) = 0;

  // `id` is a result of the match. The view's cell type is DecayCellType(node.cell).
  virtual View GetWriteView(NodeId id) = 0;

  // Whether one cache line after any cell of `view` is readable. Its contents are unspecified.
  virtual bool HasTailPadding(const View& view) const = 0;

  // `id` is a node or an input of the match, and `axis` is one of its loop axes. A step may ignore
  // the extent of a dimension and compute the full value, but must apply that of a reduced axis.
  virtual std::optional<Extent> GetExtent(NodeId id, int axis) = 0;

  // GetExtent() for each loop axis.
  Extents GetExtents(NodeId id) {
    Extents extents(graph()[id].GetLoopShape().size());
    for (int axis = 0; axis < std::ssize(extents); ++axis) extents[axis] = GetExtent(id, axis);
    return extents;
  }

  // Evaluates a constant for packing. The plan retains it only if GetReadView() is also called.
  virtual Array GetConstant(NodeId id) = 0;

  // Stores `cells` in the plan without conversion: the view has their cell type, even a narrow one.
  virtual View AddConstant(const Array& cells) = 0;

  // Returns the full contents of the buffer of a constant view.
  virtual const Array& GetConstantBuffer(BufferId buffer) const = 0;

  // Returns the result of `pack`, shared with other plans if there is a WeightCache. `format` must
  // distinguish all layouts that `pack` can produce from the same `weights` for one SIMD target.
  virtual std::shared_ptr<const void> PackWeights(
      const Array& weights, std::string_view format,
      const std::function<std::shared_ptr<const void>()>& pack) = 0;

  // Allocates cache-line-aligned memory. With Stage::kQuery its contents persist across blocks, so
  // a query step can prepare data for the document steps.
  virtual BufferId AllocateScratch(size_t bytes, Stage stage = Stage::kDocument) = 0;

  // Returns `from` if it is row-major with type `cell`, with any document stride. Otherwise adds a
  // copy step, which runs once per query if all documents share `from`. To transpose, permute
  // `from.strides`, `shape` and `extents`. Only the cells within `extents` are copied.
  virtual View EnsureRowMajor(const View& from, const Shape& shape, CellType cell,
                              const Extents& extents = {}) = 0;

  // EnsureRowMajor() for the input `id`, within its extents.
  View ReadRowMajor(NodeId id, CellType cell) {
    return EnsureRowMajor(GetReadView(id), graph()[id].shape, cell, GetExtents(id));
  }

  // Steps of one stage run in insertion order. `kernel` and `flops` (per document or query) appear
  // in the profile. `stage` defaults to that of the match.
  virtual void AddStep(std::unique_ptr<Step> step, std::string kernel, double flops,
                       std::optional<Stage> stage = std::nullopt) = 0;
};

}  // namespace oi
