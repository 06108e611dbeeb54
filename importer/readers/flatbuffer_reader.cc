#include "importer/readers/flatbuffer_reader.h"

#include <limits>

#include "base/error.h"

namespace oi {
namespace {

using flatbuffers::uoffset_t;

// Writers deduplicate strings, so a valid file also expands when read, but by far less than this.
constexpr size_t kMaxExpansionFactor = 4;
constexpr size_t kBaseBudgetBytes = size_t{16} << 20;

// The budget consumed by following one offset.
constexpr size_t kBytesPerOffset = 32;

const uint8_t* AlignBytes(std::string_view bytes, std::vector<uint64_t>& copy) {
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) {
    ThrowInvalidInput("the FlatBuffers file has {} bytes, but must be smaller than 2 GB",
                      bytes.size());
  }
  const void* start = bytes.data();
  if (reinterpret_cast<uintptr_t>(start) % sizeof(uint64_t) != 0) {
    copy.resize(bytes.size() / sizeof(uint64_t) + 1);
    start = std::memcpy(copy.data(), start, bytes.size());
  }
  return static_cast<const uint8_t*>(start);
}

}  // namespace

FlatBufferFile::FlatBufferFile(std::string_view bytes)
    : bytes_(AlignBytes(bytes, aligned_copy_)),
      verifier_(bytes_, bytes.size(), /*max_depth=*/1,
                /*max_tables=*/std::numeric_limits<uoffset_t>::max()),
      budget_(kMaxExpansionFactor * bytes.size() + kBaseBudgetBytes) {}

FlatBufferTable FlatBufferFile::GetRoot() { return ReadTable(FollowOffset(bytes_)); }

void FlatBufferFile::CheckIntegrity(bool is_valid) {
  if (!is_valid) ThrowInvalidInput("the file is truncated or corrupt; copy or download it again");
}

const uint8_t* FlatBufferFile::FollowOffset(const uint8_t* position) {
  ConsumeBudget(kBytesPerOffset);
  const size_t offset = verifier_.VerifyOffset(static_cast<size_t>(position - bytes_));
  CheckIntegrity(offset != 0);
  return position + offset;
}

FlatBufferTable FlatBufferFile::ReadTable(const uint8_t* start) {
  if (start != nullptr) CheckIntegrity(verifier_.VerifyTableStart(start) && verifier_.EndTable());
  return {*this, reinterpret_cast<const flatbuffers::Table*>(start)};
}

std::string_view FlatBufferFile::ReadVector(const uint8_t* start, size_t item_bytes) {
  if (start == nullptr) return {};
  CheckIntegrity(verifier_.VerifyVectorOrString(start, item_bytes));
  const size_t bytes = flatbuffers::ReadScalar<uoffset_t>(start) * item_bytes;
  ConsumeBudget(bytes);
  return {reinterpret_cast<const char*>(start) + sizeof(uoffset_t), bytes};
}

void FlatBufferFile::ConsumeBudget(size_t bytes) {
  if (bytes > budget_) {
    ThrowInvalidInput("shared offsets expand the file to more than {} times its size",
                      kMaxExpansionFactor);
  }
  budget_ -= bytes;
}

const uint8_t* FlatBufferTable::FollowField(int field) const {
  if (!is_present() || !table_->CheckField(GetVtableOffset(field))) return nullptr;
  FlatBufferFile::CheckIntegrity(table_->VerifyOffset(file_->verifier_, GetVtableOffset(field)));
  return file_->FollowOffset(table_->GetAddressOf(GetVtableOffset(field)));
}

std::vector<const uint8_t*> FlatBufferTable::FollowVectorField(int field) const {
  const std::string_view offsets = file_->ReadVector(FollowField(field), sizeof(uoffset_t));
  std::vector<const uint8_t*> targets;
  for (size_t byte_index = 0; byte_index < offsets.size(); byte_index += sizeof(uoffset_t)) {
    targets.push_back(file_->FollowOffset(reinterpret_cast<const uint8_t*>(&offsets[byte_index])));
  }
  return targets;
}

std::vector<std::string> FlatBufferTable::GetStrings(int field) const {
  std::vector<std::string> strings;
  for (const uint8_t* start : FollowVectorField(field))
    strings.emplace_back(file_->ReadVector(start, 1));
  return strings;
}

std::vector<FlatBufferTable> FlatBufferTable::GetTables(int field) const {
  std::vector<FlatBufferTable> tables;
  for (const uint8_t* start : FollowVectorField(field)) tables.push_back(file_->ReadTable(start));
  return tables;
}

}  // namespace oi
