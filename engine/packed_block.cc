#include "engine/packed_block.h"

#include <algorithm>

namespace oi {

PackedBlock::PackedBlock(const Schedule& schedule, std::span<std::byte* const> buffers)
    : schedule_(schedule),
      packing_(schedule.packing.value()),
      tables_((packing_.max_document_count + 1) * buffers.size()),
      frames_(packing_.max_document_count) {
  for (BufferId id = 0; id < std::ssize(buffers); ++id) {
    const Schedule::Buffer& buffer = schedule.buffers[id];
    if (buffer.row_bytes != 0) token_major_buffers_.push_back(id);
    for (size_t document = 0; document < frames_.size(); ++document) {
      GetTable(document)[id] = buffers[id] + document * buffer.document_bytes;
    }
    GetTable(frames_.size())[id] = buffers[id];
  }
  GetTable(frames_.size())[packing_.token_extent.length.buffer] = row_count_cell_.data();
}

std::span<std::byte*> PackedBlock::GetTable(size_t index) {
  return std::span(tables_).subspan(index * schedule_.buffers.size(), schedule_.buffers.size());
}

void PackedBlock::Clear(const Frame& prototype) {
  prototype_ = prototype;
  document_count_ = 0;
  row_count_ = 0;
}

bool PackedBlock::IsFull() const {
  return document_count_ == frames_.size() || row_count_ >= packing_.max_row_count;
}

const Frame& PackedBlock::StartDocument() {
  const std::span<std::byte*> table = GetTable(document_count_);
  std::copy_n(prototype_.buffers, schedule_.inputs.size() + schedule_.outputs.size(),
              table.begin());
  Frame& frame = frames_[document_count_] = prototype_;
  frame.buffers = table.data();
  frame.first_document = static_cast<int64_t>(document_count_);
  frame.first_row = row_count_;
  return frame;
}

bool PackedBlock::TryAddDocument() {
  const int64_t row_count = packing_.token_extent.GetLength(frames_[document_count_]);
  if (document_count_ > 0 && row_count_ + row_count > packing_.max_row_count) return false;
  const std::span<std::byte*> table = GetTable(document_count_);
  for (const BufferId id : token_major_buffers_) {
    table[id] = GetTable(0)[id] + row_count_ * schedule_.buffers[id].row_bytes;
  }
  ++document_count_;
  row_count_ += row_count;
  return true;
}

Frame PackedBlock::MakePackedFrame() {
  const auto row_count = static_cast<double>(row_count_);
  StoreCells(packing_.token_extent.length.cell, {&row_count, 1}, row_count_cell_.data(), 0, 1);
  Frame frame = prototype_;
  frame.buffers = GetTable(frames_.size()).data();
  frame.packed_documents = frames_.data();
  frame.packed_document_count = document_count_;
  return frame;
}

}  // namespace oi
