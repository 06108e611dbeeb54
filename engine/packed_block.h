// A block of documents whose token-major buffers contain their rows back to back. See
// engine/planner/token_packing.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/schedule.h"

namespace oi {

class PackedBlock {
 public:
  // `schedule.packing` must be set. `buffers` are the addresses for the first document.
  PackedBlock(const Schedule& schedule, std::span<std::byte* const> buffers);
  PackedBlock(const PackedBlock&) = delete;
  PackedBlock& operator=(const PackedBlock&) = delete;

  // Removes all documents. The frames take their other fields from `prototype`.
  void Clear(const Frame& prototype);

  bool IsFull() const;

  // Returns the frame for the prologue of the next document. It takes the addresses of its ports
  // from `prototype.buffers`.
  const Frame& StartDocument();

  // Adds that document, unless the block is not empty and has no capacity for its rows.
  bool TryAddDocument();

  std::span<const Frame> documents() const { return std::span(frames_).first(document_count_); }

  // Returns the frame in which the token extent is the total of all documents.
  Frame MakePackedFrame();

 private:
  std::span<std::byte*> GetTable(size_t index);

  const Schedule& schedule_;
  const Schedule::Packing& packing_;
  std::vector<BufferId> token_major_buffers_;
  std::vector<std::byte*> tables_;  // One per document, and one for the packed frame.
  std::vector<Frame> frames_;
  Frame prototype_;
  size_t document_count_ = 0;
  int64_t row_count_ = 0;
  alignas(double) std::array<std::byte, sizeof(double)> row_count_cell_ = {};
};

}  // namespace oi
