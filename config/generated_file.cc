#include "config/generated_file.h"

#include <xxhash.h>

#include <algorithm>
#include <format>
#include <limits>
#include <memory>
#include <new>

namespace oi {
namespace {

constexpr size_t kChecksumLength = 8;
constexpr std::string_view kChecksumPrefix =
    kChecksumPlaceholder.substr(0, kChecksumPlaceholder.size() - kChecksumLength);

std::string FormatChecksum(XXH32_hash_t hash) { return std::format("{:08x}", hash); }

}  // namespace

std::string ComputeTextChecksum(std::string text) {
  std::erase(text, '\r');
  return FormatChecksum(XXH32(text.data(), text.size(), 0));
}

std::string ComputeFileChecksum(const Path& path, bool is_text) {
  constexpr int64_t kBlockBytes = 1 << 16;
  const InputFile file(path, {.file_bytes = std::numeric_limits<int64_t>::max()});
  const std::unique_ptr<XXH32_state_t, decltype(&XXH32_freeState)> state(XXH32_createState(),
                                                                         XXH32_freeState);
  if (!state) throw std::bad_alloc();
  XXH32_reset(state.get(), 0);
  for (int64_t offset = 0; offset < file.size(); offset += kBlockBytes) {
    std::string block = file.Read(offset, std::min(kBlockBytes, file.size() - offset));
    if (is_text && block.contains('\r')) std::erase(block, '\r');
    XXH32_update(state.get(), block.data(), block.size());
  }
  return FormatChecksum(XXH32_digest(state.get()));
}

std::string InsertChecksum(std::string text) {
  const std::string checksum = ComputeTextChecksum(text);
  text.replace(text.find(kChecksumPlaceholder) + kChecksumPrefix.size(), kChecksumLength, checksum);
  return text;
}

bool HasValidChecksum(const std::string& text) {
  const size_t checksum_position = text.find(kChecksumPrefix);
  return checksum_position != std::string::npos &&
         InsertChecksum(std::string(text).replace(checksum_position, kChecksumPlaceholder.size(),
                                                  kChecksumPlaceholder)) == text;
}

bool IsGeneratedFile(const Path& path, std::string_view prefix) {
  if (!std::filesystem::is_regular_file(path)) return false;
  const InputFile file(path);
  return file.ReadPrefix().starts_with(std::string(prefix).append(kChecksumPrefix)) &&
         HasValidChecksum(file.ReadAll());
}

void CheckReplaceable(const Path& path, std::string_view prefix) {
  if (std::filesystem::exists(path) && !std::filesystem::is_empty(path) &&
      !IsGeneratedFile(path, prefix)) {
    throw MakeFileConflictError(path);
  }
}

Error MakeFileConflictError(const Path& path) {
  return MakeError(ErrorCode::kFileConflict,
                   "onnx-import did not write this file, or it has been edited since")
      .AddFix({"move it"})
      .AddFix("replace it with", {"force"})
      .AddContext(ContextKind::kFile, path.native());
}

}  // namespace oi
