#include "config/migration/package_copy.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <format>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>

#include "base/error.h"
#include "base/strings.h"
#include "config/generated_file.h"
#include "config/migration/text_edit.h"

namespace oi::migration {
namespace {

namespace fs = std::filesystem;

// Lists the checksums of the files that a migration wrote, so that the next can replace them.
constexpr const char* kChecksumFile = ".onnx-import-migration";

using Checksums = std::map<std::string, std::string>;  // Keyed by path.

bool IsInsideDirectory(const Path& path, const Path& directory) {
  return std::ranges::mismatch(directory, path).in1 == directory.end();
}

Path MakeCanonical(const Path& path) {
  return (fs::weakly_canonical(fs::absolute(path)) / "").parent_path();
}

// Version control metadata describes the original, and is not part of the package.
void CopyDirectory(const Path& from, const Path& to) {
  fs::create_directory(to);
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const Path name = entry.path().filename();
    if (name == ".git") continue;
    if (entry.is_directory()) {
      CopyDirectory(entry, to / name);
    } else if (entry.is_regular_file()) {
      fs::copy_file(entry, to / name);
    } else {
      ThrowFileError(entry, "expected a file, a directory, or a symbolic link to one");
    }
  }
}

std::set<std::string> ListRelativePaths(const Path& root) {
  std::set<std::string> paths;
  for (fs::recursive_directory_iterator
           entry(root, fs::directory_options::follow_directory_symlink),
       end;
       entry != end; ++entry) {
    if (entry->path().filename() == ".git") {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      paths.insert(entry->path().lexically_relative(root));
    }
  }
  paths.erase(kChecksumFile);
  return paths;
}

// Returns "" if there is no such file.
std::string FindChecksum(const Path& path) {
  return fs::is_regular_file(path) ? ComputeFileChecksum(path, /*is_text=*/false) : "";
}

bool HasEqualContents(const Path& a, const Path& b) {
  if (!fs::exists(a) || !fs::exists(b) || fs::file_size(a) != fs::file_size(b)) return false;
  constexpr int64_t kChunkBytes = 1 << 20;
  const Limits unlimited = {.file_bytes = INT64_MAX};
  const InputFile first(a, unlimited);
  const InputFile second(b, unlimited);
  for (int64_t offset = 0; offset < first.size(); offset += kChunkBytes) {
    const int64_t count = std::min(kChunkBytes, first.size() - offset);
    if (first.Read(offset, count) != second.Read(offset, count)) return false;
  }
  return true;
}

// A damaged file has no entries, which protects every file.
Checksums ReadChecksums(const Path& directory) {
  Checksums checksums;
  if (!fs::is_regular_file(directory / kChecksumFile)) return checksums;
  const auto json = nlohmann::json::parse(ReadFile(directory / kChecksumFile), nullptr,
                                          /*allow_exceptions=*/false);
  if (!json.is_object()) return checksums;
  for (const auto& entry : json.items()) {
    if (entry.value().is_string() && IsSafeRelativePath(entry.key()))
      checksums[entry.key()] = entry.value().get<std::string>();
  }
  return checksums;
}

void WriteWholeFile(const Path& path, std::string_view text) {
  FileWriter file(path);
  file.Write(text);
  file.Commit();
}

// Keeps the line structure, and escapes what a terminal would interpret.
std::string EscapeDiff(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\t\r\n"), text.size());
    const std::string_view separator =
        text.substr(end, text.substr(end).starts_with("\r\n") ? 2 : 1);
    escaped += Printable(text.substr(0, end));
    escaped += separator == "\r" ? Printable(separator) : std::string(separator);
    text.remove_prefix(end + separator.size());
  }
  return escaped;
}

// Throws if writing `path` would destroy a file of the user, or would follow a link out of `root`.
void CheckOutputFile(const Path& root, const std::string& path, const Checksums& earlier,
                     bool force) {
  const Path target = root / path;
  if (!IsInsideDirectory(MakeCanonical(target.parent_path()), root) || fs::is_directory(target))
    ThrowFileError(target, "expected a file inside the output directory", ErrorCode::kFileConflict);
  const auto recorded = earlier.find(path);
  if (force || !fs::exists(target)) return;
  if (recorded != earlier.end() && recorded->second == FindChecksum(target)) return;
  throw MakeFileConflictError(target);
}

}  // namespace

PackageCopy::PackageCopy(const Path& original, const Path& output)
    : original_(MakeCanonical(original)), output_(output.empty() ? output : MakeCanonical(output)) {
  if (!output.empty() &&
      (IsInsideDirectory(output_, original_) || IsInsideDirectory(original_, output_))) {
    ThrowFileError(output, "the output directory and the application must not contain each other",
                   ErrorCode::kInvalidOption);
  }
  if (fs::exists(output_) && !fs::is_directory(output_))
    ThrowFileError(output, "expected a directory", ErrorCode::kFileConflict);
  // A rename requires the output's file system.
  const Path parent = output.empty()        ? fs::temp_directory_path()
                      : fs::exists(output_) ? output_
                                            : output_.parent_path();
  fs::create_directories(parent);
  std::string name = parent / ".onnx-import-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    ThrowFileError(parent, std::generic_category().message(errno));
  temporary_directory_ = name;
  root_ = temporary_directory_ / "application";
  try {
    CopyDirectory(original_, root_);
  } catch (const std::exception&) {
    fs::remove_all(temporary_directory_);
    throw;
  }
}

PackageCopy::~PackageCopy() {
  std::error_code ignored_error;
  fs::remove_all(temporary_directory_, ignored_error);
}

void PackageCopy::SetEditedFiles(const std::map<std::string, std::string>& files) {
  const auto write = [&](const std::string& path, std::string_view text) {
    fs::remove(root_ / path);  // It may be read-only.
    WriteWholeFile(root_ / path, text);
    fs::permissions(root_ / path, fs::status(original_ / path).permissions());
  };
  for (const std::string& path : std::exchange(edited_paths_, {})) {
    if (!files.contains(path)) write(path, ReadFile(original_ / path));
  }
  for (const auto& [path, text] : files) {
    write(path, text);
    edited_paths_.push_back(path);
  }
}

std::vector<std::string> PackageCopy::FindChangedFiles() const {
  std::set<std::string> paths = ListRelativePaths(original_);
  paths.merge(ListRelativePaths(root_));
  std::vector<std::string> changed;
  for (const std::string& path : paths) {
    if (!HasEqualContents(original_ / path, root_ / path)) changed.push_back(path);
  }
  return changed;
}

std::string PackageCopy::FormatDiff(const std::vector<std::string>& paths) const {
  std::string diff;
  for (const std::string& path : paths) {
    const bool has_old = fs::exists(original_ / path);
    const bool has_new = fs::exists(root_ / path);
    const std::string old_name = has_old ? "a/" + Printable(path) : "/dev/null";
    const std::string new_name = has_new ? "b/" + Printable(path) : "/dev/null";
    const Path extension = Path(path).extension();
    if (extension != ".sd" && extension != ".profile" && extension != ".xml" &&
        !std::ranges::contains(edited_paths_, path)) {
      diff += std::format("Files {} and {} differ\n", old_name, new_name);
      continue;
    }
    diff += std::format("--- {}\n+++ {}\n", old_name, new_name);
    diff += EscapeDiff(FormatDiffHunks(has_old ? ReadFile(original_ / path) : "",
                                       has_new ? ReadFile(root_ / path) : ""));
  }
  return diff;
}

void PackageCopy::Commit(bool force) {
  const Checksums earlier = ReadChecksums(output_);
  Checksums checksums;
  for (const std::string& path : ListRelativePaths(root_))
    checksums[path] = FindChecksum(root_ / path);
  // A copy without changes stays identical to its original.
  if (!earlier.empty() || !FindChangedFiles().empty()) {
    WriteWholeFile(root_ / kChecksumFile,
                   nlohmann::json(checksums).dump(1, ' ', /*ensure_ascii=*/true,
                                                  nlohmann::json::error_handler_t::replace) +
                       "\n");
  }
  if (!fs::exists(output_)) return fs::rename(root_, output_);

  std::vector<std::string> moved;
  for (const auto& [path, checksum] : checksums) {
    if (HasEqualContents(root_ / path, output_ / path)) continue;
    CheckOutputFile(output_, path, earlier, force);
    moved.push_back(path);
  }
  std::vector<std::string> stale;
  for (const auto& [path, checksum] : earlier) {
    if (checksums.contains(path) || !fs::exists(output_ / path)) continue;
    CheckOutputFile(output_, path, earlier, force);
    stale.push_back(path);
  }
  // The checksums are replaced last, so that an interrupted call can be repeated.
  if (fs::exists(root_ / kChecksumFile)) moved.emplace_back(kChecksumFile);
  for (const std::string& path : stale) fs::remove(output_ / path);
  for (const std::string& path : moved) {
    fs::create_directories((output_ / path).parent_path());
    fs::rename(root_ / path, output_ / path);
  }
}

}  // namespace oi::migration
