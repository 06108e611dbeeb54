#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/error.h"
#include "base/strings.h"

namespace oi {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void ThrowErrnoError(const Path& path, const char* action) {
  ThrowFileError(path,
                 absl::StrCat("cannot be ", action, ": ", std::generic_category().message(errno)));
}

bool IsInsideDirectory(const Path& path, const Path& directory) {
  return std::ranges::mismatch(directory, path).in1 == directory.end();
}

// A Hugging Face cache stores REPOSITORY/snapshots/REVISION/... as symlinks to
// REPOSITORY/blobs/HASH. Returns whether `file` is a blob, and `directory` is in a snapshot, of one
// repository.
bool IsSnapshotBlob(const Path& file, const Path& directory) {
  const Path blob_directory = file.parent_path();
  return blob_directory.filename() == "blobs" &&
         IsInsideDirectory(directory.parent_path(), blob_directory.parent_path() / "snapshots");
}

Path MakeTemporaryPath(const Path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    ThrowFileError(path, "cannot replace a directory, a symlink or a device with a regular file");
  }
  return absl::StrCat(path.native(), ".", absl::Hex(std::random_device()()), ".part");
}

Path CanonicalizePath(const Path& path) {
  std::error_code error;
  Path canonical = fs::canonical(path, error);
  if (error == std::errc::no_such_file_or_directory) ThrowFileError(path, "no such file");
  if (error) ThrowFileError(path, "cannot be read: " + error.message());
  return canonical;
}

}  // namespace

void ThrowFileError(const Path& path, std::string_view message, ErrorCode code) {
  throw Error(std::string(message), code).AddContext(ContextKind::kFile, path.native());
}

InputFile::InputFile(Path path, const Limits& limits) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a FIFO blocks until it has a writer.
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (descriptor_ < 0 && errno == ENOENT) ThrowFileError(path_, "no such file");
  if (descriptor_ < 0) ThrowErrnoError(path_, "read");
  absl::Cleanup closer = [&] { close(descriptor_); };
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) ThrowErrnoError(path_, "read");
  if (S_ISDIR(status.st_mode)) ThrowFileError(path_, "expected a regular file, got a directory");
  if (!S_ISREG(status.st_mode)) {
    ThrowFileError(path_,
                   "expected a regular file, got a pipe or a device; save it as a file first");
  }
  size_ = status.st_size;
  try {
    limits.Check(&Limits::file_bytes, size_);
  } catch (const Error& error) {
    throw error.AddContext(ContextKind::kFile, path_.native());
  }
  std::move(closer).Cancel();
}

InputFile::~InputFile() { close(descriptor_); }

std::string InputFile::Read(int64_t offset, int64_t count) const {
  std::string bytes(count, '\0');
  for (int64_t position = 0; position < count;) {
    const ssize_t read_count =
        pread(descriptor_, &bytes[position], count - position, offset + position);
    if (read_count == 0) ThrowFileError(path_, "the file was truncated while it was being read");
    if (read_count < 0 && errno != EINTR) ThrowErrnoError(path_, "read");
    position += std::max<ssize_t>(read_count, 0);
  }
  return bytes;
}

std::string InputFile::ReadPrefix() const { return Read(0, std::min<int64_t>(size_, 4096)); }

std::string ReadFile(const Path& path, const Limits& limits) {
  return InputFile(path, limits).ReadAll();
}

bool IsSafeRelativePath(std::string_view name) {
  const Path path(name);
  return !name.empty() && !name.contains('\0') && path.is_relative() &&
         !std::ranges::contains(path, Path(".."));
}

Path ResolveInsideDirectory(const Path& directory, std::string_view name) {
  if (!IsSafeRelativePath(name)) {
    ThrowInvalidInput(
        "{}: the path must be inside the directory of the file that references it; use a relative "
        "path without \"..\"",
        Quoted(name));
  }
  Path file = CanonicalizePath(directory / name);
  const Path root = CanonicalizePath(directory.empty() ? "." : directory);
  if (!IsInsideDirectory(file, root) && !IsSnapshotBlob(file, root)) {
    ThrowFileError(directory / name,
                   "the symlink points outside its directory; copy the target into the directory",
                   ErrorCode::kInvalidInput);
  }
  return file;
}

FileWriter::FileWriter(const Path& path) : FileWriter(path, MakeTemporaryPath(path)) {}

FileWriter::FileWriter(Path path, Path staging_path)
    : path_(std::move(path)), temporary_path_(std::move(staging_path)) {
  descriptor_ = open(temporary_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) ThrowErrnoError(path_, "written");
}

FileWriter::~FileWriter() {
  close(descriptor_);
  if (!temporary_path_.empty()) unlink(temporary_path_.c_str());
}

void FileWriter::Write(std::string_view bytes) {
  size_ += std::ssize(bytes);
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) ThrowErrnoError(path_, "written");
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void FileWriter::Commit() {
  // Some file systems report ENOSPC only when the data is flushed.
  if (fdatasync(descriptor_) != 0 || rename(temporary_path_.c_str(), path_.c_str()) != 0) {
    ThrowErrnoError(path_, "written");
  }
  temporary_path_.clear();
}

void FileWriter::KeepStaged(bool flush) {
  if (flush && fdatasync(descriptor_) != 0) ThrowErrnoError(path_, "written");
  temporary_path_.clear();
}

}  // namespace oi
