// The run-time interface of a plan's steps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/math.h"
#include "engine/memory.h"
#include "tensor/cell_type.h"
#include "tensor/shape.h"

namespace oi {

class ThreadPool;
struct Failure;

// Identifies an arena allocation, a constant, or a buffer provided by the caller.
using BufferId = int32_t;

// The location and layout of a value. It is unpadded, but see StepBuilder::HasTailPadding().
struct View {
  BufferId buffer = 0;
  CellType cell = CellType::kFloat;  // Float or double. Narrower cell types are stored as float.
  int64_t offset = 0;                // In cells, like the strides.
  int64_t document_stride = 0;       // 0 for a value that all documents share.
  Strides strides;                   // One per dimension of the node.

  bool operator==(const View&) const = default;
};

// Whether the cells of one document are row-major.
bool IsRowMajor(const View& view, const Shape& shape);

// Whether `a` and `b` map every index of `shape` to the same address.
bool IsSameMemory(const View& a, const View& b, const Shape& shape);

// The state of one execution of the steps, for the query or for a block of documents.
struct Frame {
  std::byte* const* buffers = nullptr;
  int64_t document_count = 1;  // In [1, StepBuilder::block_size()]; 1 for the query.
  Failure* failure = nullptr;  // Written by ReportFailure().
  ThreadPool* pool = nullptr;  // For ParallelFor(). Null if the plan has one thread.

  // These are used only if the plan packs tokens (engine/planner/token_packing.h). A step then runs
  // either for one document of a block, or once for the rows of all `packed_documents`.
  int64_t first_document = 0;  // The index of that document in the block.
  int64_t first_row = 0;       // The total row count of the documents before it.
  const Frame* packed_documents = nullptr;
  size_t packed_document_count = 0;

  // Returns the address of the first cell of the first document.
  template <typename T>
  T* GetData(const View& view) const {
    return GetData<T>(view.buffer) + view.offset;
  }
  template <typename T>
  T* GetData(BufferId buffer) const {
    return reinterpret_cast<T*>(buffers[buffer]);
  }
};

// The run-time length of an axis. Cells at or above that index have unspecified contents. All
// documents of a Frame have the same extents.
struct Extent {
  View length;  // One cell.
  int64_t scale = 1;
  int64_t offset = 0;
  int64_t max_size = 1;

  // The result is in [1, max_size] even if `length` is invalid, as it may be after a failed check.
  int64_t GetLength(const Frame& frame) const {
    const double cell = length.cell == CellType::kFloat ? *frame.GetData<const float>(length)
                                                        : *frame.GetData<const double>(length);
    const double value = cell * static_cast<double>(scale) + static_cast<double>(offset);
    if (value >= static_cast<double>(max_size)) return max_size;
    return value > 1 ? static_cast<int64_t>(value) : 1;
  }

  bool operator==(const Extent&) const = default;
};

// One entry per axis, or none if all axes have their static sizes.
using Extents = std::vector<std::optional<Extent>>;

class Step {
 public:
  virtual ~Step() = default;

  // Must be thread-safe, and must not allocate or throw. A document's result must be bit-identical
  // for every block size and every index in the block.
  virtual void Run(const Frame& frame) const = 0;
};

// Rounds `bytes` up to an odd number of cache lines, so that consecutive buffers are not a multiple
// of 4 KB apart. That would cause cache set conflicts and false store-to-load dependencies.
constexpr size_t RoundUpToOddCacheLines(size_t bytes) {
  return (CeilDiv(static_cast<int64_t>(bytes), kCacheLineBytes) | 1) * kCacheLineBytes;
}

}  // namespace oi
