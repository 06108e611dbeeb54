#include "engine/planner/buffer_table.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace oi {

BufferId BufferTable::Allocate(size_t bytes, Stage stage) {
  buffers_.push_back({.stage = stage, .lifetime = Lifetime{bytes}});
  return static_cast<BufferId>(buffers_.size() - 1);
}

BufferId BufferTable::AddConstant(const Array& cells) {
  buffers_.push_back({.stage = Stage::kConstant, .constant = cells});
  return static_cast<BufferId>(buffers_.size() - 1);
}

void BufferTable::StartTask(size_t task, Stage stage) {
  task_ = task;
  if (stage == Stage::kDocument && !first_document_task_) first_document_task_ = task;
}

void BufferTable::MarkUsed(BufferId id) {
  Buffer& buffer = buffers_[id];
  if (!buffer.lifetime) return;
  Lifetime& lifetime = *buffer.lifetime;
  if (!std::exchange(buffer.is_used, true)) lifetime.first = task_;
  lifetime.last = task_;
  // A query value that a document step reads must stay live across all blocks.
  if (buffer.stage == Stage::kQuery && first_document_task_) {
    lifetime.first = std::min(lifetime.first, *first_document_task_);
    lifetime.last = std::numeric_limits<size_t>::max();
  }
}

void BufferTable::SeparateDocuments(std::span<const size_t> phase_starts,
                                    Schedule::Packing& packing) {
  // Beyond this many rows, reading the weights is a negligible part of a GEMM.
  constexpr int64_t kMaxRowCount = 256;
  constexpr size_t kMaxDocumentCount = 32;
  constexpr size_t kMaxCopyBytes = size_t{16} << 20;

  packing.max_row_count = std::min(kMaxRowCount, packing.token_extent.max_size);
  size_t document_bytes = 1;
  for (Buffer& buffer : buffers_) {
    if (!buffer.is_used || buffer.stage != Stage::kDocument ||
        buffer.lifetime->first < phase_starts.front()) {
      continue;
    }
    Lifetime& lifetime = *buffer.lifetime;
    const auto first_end = std::ranges::upper_bound(phase_starts, lifetime.first);
    if (lifetime.last < *first_end) continue;
    lifetime.first = *std::prev(first_end);
    lifetime.last = *std::ranges::upper_bound(phase_starts, lifetime.last) - 1;
    buffer.is_packed = buffer.row_bytes != 0;
    // A step that ignores extents reads its static size from the first row of any document.
    lifetime.bytes += packing.max_row_count * buffer.row_bytes;
    if (!buffer.is_packed) buffer.document_bytes = RoundUpToOddCacheLines(lifetime.bytes);
    document_bytes += buffer.document_bytes;
  }
  packing.max_document_count =
      std::clamp<size_t>(kMaxCopyBytes / document_bytes, 1, kMaxDocumentCount);
  for (Buffer& buffer : buffers_) {
    if (buffer.document_bytes == 0) continue;
    buffer.lifetime->bytes = buffer.document_bytes * packing.max_document_count;
  }
}

void BufferTable::Finish(Schedule& schedule) {
  std::vector<Lifetime*> lifetimes;
  for (Buffer& buffer : buffers_) {
    if (buffer.is_used) lifetimes.push_back(&*buffer.lifetime);
  }
  schedule.arena_bytes = AssignArenaOffsets(lifetimes);
  for (Buffer& buffer : buffers_) {
    Schedule::Buffer& entry = schedule.buffers.emplace_back();
    if (buffer.is_used) entry.arena_offset = buffer.lifetime->offset;
    entry.document_bytes = buffer.document_bytes;
    entry.row_bytes = buffer.is_packed ? buffer.row_bytes : 0;
    if (buffer.constant) {
      const auto owner = std::make_shared<const Array>(*std::move(buffer.constant));
      entry.constant = {owner, owner->data()};
    }
  }
}

}  // namespace oi
