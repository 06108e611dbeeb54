// Reads an untrusted FlatBuffers file, verifying each access.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace oi {

class FlatBufferTable;

class FlatBufferFile {
 public:
  // `bytes` must outlive the file and its tables.
  explicit FlatBufferFile(std::string_view bytes);

  FlatBufferTable GetRoot();

 private:
  friend class FlatBufferTable;

  static void CheckIntegrity(bool is_valid);

  // Returns the target of the offset stored at `position`.
  const uint8_t* FollowOffset(const uint8_t* position);
  FlatBufferTable ReadTable(const uint8_t* start);

  // Returns the bytes of the vector or string at `start`, or none if `start` is null.
  std::string_view ReadVector(const uint8_t* start, size_t item_bytes);

  // Bounds the total bytes read: many offsets can share a target, so a small file could otherwise
  // expand into a huge model.
  void ConsumeBudget(size_t bytes);

  std::vector<uint64_t> aligned_copy_;  // Empty if the input is already aligned.
  const uint8_t* bytes_;
  flatbuffers::Verifier verifier_;
  size_t budget_;
};

// `field` is the field's index in the schema. Every field of an absent table is absent.
class FlatBufferTable {
 public:
  bool is_present() const { return table_ != nullptr; }

  template <typename Number>
  Number GetScalar(int field, Number fallback = 0) const {
    if (!is_present()) return fallback;
    FlatBufferFile::CheckIntegrity(
        table_->VerifyField<Number>(file_->verifier_, GetVtableOffset(field), sizeof(Number)));
    return table_->GetField<Number>(GetVtableOffset(field), fallback);
  }

  template <typename Number>
  std::vector<Number> GetScalars(int field) const {
    const std::string_view items = file_->ReadVector(FollowField(field), sizeof(Number));
    std::vector<Number> numbers(items.size() / sizeof(Number));
    if (!items.empty()) std::memcpy(numbers.data(), items.data(), items.size());
    return numbers;
  }

  // Reads a string or a byte vector.
  std::string GetString(int field) const {
    return std::string(file_->ReadVector(FollowField(field), 1));
  }
  std::vector<std::string> GetStrings(int field) const;

  FlatBufferTable GetTable(int field) const { return file_->ReadTable(FollowField(field)); }
  std::vector<FlatBufferTable> GetTables(int field) const;

 private:
  friend class FlatBufferFile;

  FlatBufferTable(FlatBufferFile& file, const flatbuffers::Table* table)
      : file_(&file), table_(table) {}

  static flatbuffers::voffset_t GetVtableOffset(int field) {
    return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field));
  }

  // Return the target of an offset field (null if absent), or the targets of a vector of offsets.
  const uint8_t* FollowField(int field) const;
  std::vector<const uint8_t*> FollowVectorField(int field) const;

  FlatBufferFile* file_;
  const flatbuffers::Table* table_;
};

}  // namespace oi
