// File input and output. Each error message starts with the file's path.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/limits.h"

namespace oi {

using Path = std::filesystem::path;

// A file that is open for reading. It is never memory-mapped, since truncating a mapped file kills
// the process with SIGBUS.
class InputFile {
 public:
  // Throws, without blocking, unless `path` is a regular file of at most Limits::file_bytes.
  explicit InputFile(Path path, const Limits& limits = {});
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const { return size_; }

  std::string Read(int64_t offset, int64_t count) const;
  std::string ReadAll() const { return Read(0, size_); }

  // Reads up to the first 4096 bytes, which suffice to detect the file format.
  std::string ReadPrefix() const;

 private:
  Path path_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

std::string ReadFile(const Path& path, const Limits& limits = {});

// Resolves `name`, which a file in `directory` references, to the canonical path of an existing
// file. Throws if `name` or a symlink escapes `directory`, except for the symlinks from a Hugging
// Face snapshot to its blobs. Pass `directory` as the user provided it, with symlinks unresolved.
// An empty `directory` is the working directory.
Path ResolveInsideDirectory(const Path& directory, std::string_view name);

// Whether `name` is a non-empty relative path with no `..` component and no NUL byte.
bool IsSafeRelativePath(std::string_view name);

// Creates or replaces a regular file atomically.
class FileWriter {
 public:
  explicit FileWriter(const Path& path);
  // Uses the new file `staging_path` as the temporary file. Errors still name `path`.
  FileWriter(Path path, Path staging_path);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  // Unbuffered, so pass large chunks.
  void Write(std::string_view bytes);

  // Renames the temporary file to `path`, which is unchanged until then.
  void Commit();

  // Instead of Commit: keeps the temporary file, for the caller to rename.
  void KeepStaged(bool flush);

  int64_t size() const { return size_; }

 private:
  Path path_;
  Path temporary_path_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

// Throws an Error with the diagnostic "`path`: `message`".
[[noreturn]] void ThrowFileError(const Path& path, std::string_view message,
                                 ErrorCode code = ErrorCode::kFileSystem);

}  // namespace oi
