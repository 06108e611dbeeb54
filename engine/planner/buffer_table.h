// The buffers of a plan under construction, and their lifetimes.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/planner/arena.h"
#include "engine/schedule.h"
#include "tensor/array.h"

namespace oi {

class BufferTable {
 public:
  // The first `port_count` buffers are provided by the caller of the scorer.
  explicit BufferTable(size_t port_count) : buffers_(port_count) {}

  BufferId Allocate(size_t bytes, Stage stage);

  // `cells` must be row-major. The buffer shares ownership of them.
  BufferId AddConstant(const Array& cells);

  Stage GetStage(BufferId buffer) const { return buffers_[buffer].stage; }
  bool IsInArena(BufferId buffer) const { return buffers_[buffer].lifetime.has_value(); }
  const Array& GetConstantData(BufferId buffer) const { return *buffers_[buffer].constant; }

  // Tasks are numbered in execution order, query tasks first.
  void StartTask(size_t task, Stage stage);

  // Extends the lifetime of `buffer` to the current task.
  void MarkUsed(BufferId buffer);

  // Declares that `buffer` is token-major (token_packing.h). GetRowBytes() is otherwise 0.
  void SetRowBytes(BufferId buffer, size_t bytes) { buffers_[buffer].row_bytes = bytes; }
  size_t GetRowBytes(BufferId buffer) const { return buffers_[buffer].row_bytes; }

  // Gives each document of a packed block its own part of the buffers that outlive a phase. A phase
  // is a range of tasks that runs for one document after another, or a packed task. `phase_starts`
  // ends with the task count. Sets the limits in `packing`.
  void SeparateDocuments(std::span<const size_t> phase_starts, Schedule::Packing& packing);

  // Sets `schedule.buffers` and `schedule.arena_bytes`.
  void Finish(Schedule& schedule);

 private:
  struct Buffer {
    Stage stage = Stage::kDocument;
    std::optional<Array> constant;
    std::optional<Lifetime> lifetime;  // Set for arena allocations.
    bool is_used = false;
    size_t row_bytes = 0;
    size_t document_bytes = 0;
    bool is_packed = false;
  };

  std::vector<Buffer> buffers_;
  size_t task_ = 0;
  std::optional<size_t> first_document_task_;
};

}  // namespace oi
