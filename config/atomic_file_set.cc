// Only one file can be replaced atomically, so the update has two phases. First, the new parts are
// installed under tagged names, and the root is replaced by one that references those. The final
// names are then unreferenced, so the parts are installed there, and the root is replaced again.
#include "config/atomic_file_set.h"

#include <fcntl.h>
#include <re2/re2.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/error.h"
#include "base/strings.h"
#include "config/generated_file.h"

namespace oi {
namespace {

namespace fs = std::filesystem;

using PartReference = AtomicFileSet::Reference;

// Flushing a file takes milliseconds, so more parts than this are flushed in one call. That call
// also waits for the writes of other processes.
constexpr size_t kMaxSeparatelyFlushedParts = 64;

bool IsTextPart(const std::string& path) {
  return !path.ends_with(GetFileExtension(ConstantFormat::kBinary));
}

std::string FormatCount(size_t count, const std::string& noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string FormatByteSize(int64_t bytes) {
  if (bytes < 1000) return FormatCount(bytes, "byte");
  double size = static_cast<double>(bytes) / 1000;
  std::string_view prefixes = "kMG";
  for (; size >= 999.95 && prefixes.size() > 1; prefixes.remove_prefix(1)) size /= 1000;
  return absl::StrFormat("%.1f %cB", size, prefixes[0]);
}

class FileSetWriter {
 public:
  FileSetWriter(const AtomicFileSet& file_set, const Path& directory)
      : file_set_(file_set),
        directory_(directory),
        temporary_marker_(".new" + ComputeTextChecksum(file_set.root)),
        staging_directory_(directory / temporary_marker_) {}

  FileSetWriter(const FileSetWriter&) = delete;
  FileSetWriter& operator=(const FileSetWriter&) = delete;

  ~FileSetWriter() {
    std::error_code ignored_error;
    if (lock_descriptor_ >= 0) fs::remove_all(staging_directory_, ignored_error);
    for (; !rollback_paths_.empty(); rollback_paths_.pop_back())
      fs::remove(rollback_paths_.back(), ignored_error);
    close(lock_descriptor_);
  }

  WriteResult Write(bool force) {
    CreateDirectories(directory_);
    LockDirectory();
    FindOwnedFiles(force);
    result_.files = {file_set_.root};
    for (const AtomicFileSet::Part& part : file_set_.parts) result_.files.push_back(part.path());
    CheckForConflicts(force);
    StageFiles();
    SwitchToTaggedNames();
    RemoveStaleParts();
    SwitchToFinalNames();
    return std::move(result_);
  }

 private:
  void CreateDirectories(const Path& directory) {
    Path prefix;
    for (const Path& component : directory) {
      if (!fs::is_directory(prefix /= component) && fs::create_directory(prefix))
        rollback_paths_.push_back(prefix);
    }
  }

  // Serializes concurrent imports into the same directory.
  void LockDirectory() {
    lock_descriptor_ = open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock_descriptor_ < 0) {
      ThrowFileError(directory_, "the directory cannot be opened");
    }
    flock(lock_descriptor_, LOCK_EX);
  }

  // Returns an empty string unless `root` is a regular file.
  static std::string ReadRoot(const Path& root) {
    return fs::is_regular_file(fs::symlink_status(root)) ? ReadFile(root) : "";
  }

  // A reference without a checksum is trusted only if the root has a valid one.
  std::vector<PartReference> ParseReferences(const std::string& root_text) const {
    std::vector<PartReference> references = file_set_.parse_references(root_text);
    const bool is_valid = HasValidChecksum(root_text);
    std::erase_if(references, [&](const PartReference& reference) {
      return !IsSafeRelativePath(reference.path) || (!is_valid && reference.checksum.empty());
    });
    return references;
  }

  bool IsEdited(const PartReference& part) const {
    const Path path = directory_ / part.path;
    return !part.checksum.empty() && fs::is_regular_file(path) &&
           ComputeFileChecksum(path, IsTextPart(part.path)) != part.checksum;
  }

  // A killed run may have left a root that references tagged parts. The other tag is then used.
  void FindOwnedFiles(bool force) {
    tag_ = temporary_marker_ + "a";
    const std::string root_text = ReadRoot(directory_ / file_set_.root);
    if (file_set_.check_existing_root) file_set_.check_existing_root(root_text);
    const bool owns_root = HasValidChecksum(root_text);
    if (owns_root) owned_paths_.insert(file_set_.root);
    if (!owns_root && !force) return;

    const RE2 any_tag(RE2::QuoteMeta(temporary_marker_) + "[ab]");
    for (PartReference& part : ParseReferences(root_text)) {
      if (part.path.contains(temporary_marker_ + "a")) tag_ = temporary_marker_ + "b";
      if (!force && IsEdited(part)) throw MakeFileConflictError(directory_ / part.path);
      RE2::Replace(&part.path, any_tag, "");
      if (IsSafeRelativePath(part.path)) owned_paths_.insert(std::move(part.path));
    }
    // It may also have left stale parts, which only the root that it replaced references.
    for (const PartReference& part : ParseReferences(ReadRoot(staging_directory_ / "replaced"))) {
      if (!owned_paths_.contains(part.path) && !RE2::PartialMatch(part.path, any_tag) &&
          fs::is_regular_file(directory_ / part.path) && !IsEdited(part)) {
        fs::remove(directory_ / part.path);
      }
    }
  }

  void CheckForConflicts(bool force) const {
    for (const std::string& path : result_.files) {
      const fs::file_status status = fs::symlink_status(directory_ / path);
      if (fs::is_directory(status)) {
        throw MakeError(ErrorCode::kFileConflict, "expected a file at this path, found a directory")
            .AddFix({"move it"})
            .AddContext(ContextKind::kFile, (directory_ / path).native());
      }
      if (fs::exists(status) && !force && !owned_paths_.contains(path)) {
        throw MakeFileConflictError(directory_ / path)
            .AddFix("choose another model name with", {"name"});
      }
    }
  }

  Path GetStagedPath(size_t part, const std::string& tag = "") const {
    return staging_directory_ / absl::StrCat(part, tag);
  }

  // All slow or space-consuming writes happen here, in a hidden directory that Vespa ignores.
  void StageFiles() {
    fs::remove_all(staging_directory_);
    fs::create_directory(staging_directory_);
    std::vector<std::string> checksums;
    for (size_t i = 0; i < file_set_.parts.size(); ++i) {
      const AtomicFileSet::Part& part = file_set_.parts[i];
      result_.bytes += StageFile(GetStagedPath(i), part.path(), part.write);
      checksums.push_back(ComputeFileChecksum(GetStagedPath(i), IsTextPart(part.path())));
      std::error_code link_error;
      fs::create_hard_link(GetStagedPath(i), GetStagedPath(i, tag_), link_error);
      if (link_error) fs::copy_file(GetStagedPath(i), GetStagedPath(i, tag_));
    }
    if (owned_paths_.contains(file_set_.root))
      fs::copy_file(directory_ / file_set_.root, staging_directory_ / "replaced");
    StageRoot("tagged", tag_, checksums);
    result_.bytes += StageRoot("final", "", checksums);
    if (!flushes_each_file() && syncfs(lock_descriptor_) != 0)
      throw fs::filesystem_error("syncfs", directory_, {errno, std::generic_category()});
  }

  bool flushes_each_file() const { return file_set_.parts.size() <= kMaxSeparatelyFlushedParts; }

  int64_t StageRoot(const char* name, const std::string& tag,
                    const std::vector<std::string>& checksums) const {
    std::vector<PartReference> references;
    for (size_t i = 0; i < checksums.size(); ++i)
      references.push_back({file_set_.parts[i].path(tag), checksums[i]});
    return StageFile(staging_directory_ / name, file_set_.root,
                     [&](FileWriter& file) { file.Write(file_set_.format_root(references)); });
  }

  int64_t StageFile(const Path& staged, const std::string& path,
                    const std::function<void(FileWriter&)>& write) const {
    FileWriter file(directory_ / path, staged);
    write(file);
    file.KeepStaged(flushes_each_file());
    return file.size();
  }

  void SwitchToTaggedNames() {
    for (const std::string& path : result_.files)
      CreateDirectories((directory_ / path).parent_path());
    for (size_t i = 0; i < file_set_.parts.size(); ++i) {
      rollback_paths_.push_back(directory_ / file_set_.parts[i].path(tag_));
      fs::rename(GetStagedPath(i, tag_), rollback_paths_.back());
    }
    fs::rename(staging_directory_ / "tagged", directory_ / file_set_.root);
    rollback_paths_.clear();
  }

  void RemoveStaleParts() {
    const std::set<std::string> current(result_.files.begin(), result_.files.end());
    for (const std::string& path : owned_paths_) {
      if (current.contains(path) || !fs::is_regular_file(directory_ / path)) continue;
      fs::remove(directory_ / path);
      result_.removed.push_back(path);
    }
  }

  void SwitchToFinalNames() {
    for (size_t i = 0; i < file_set_.parts.size(); ++i) {
      fs::rename(GetStagedPath(i), directory_ / file_set_.parts[i].path());
    }
    fs::rename(staging_directory_ / "final", directory_ / file_set_.root);

    // Scanning the directories also finds the tagged parts of killed runs.
    std::set<Path> directories;
    for (const std::string& path : result_.files)
      directories.insert((directory_ / path).parent_path());
    for (const std::string& path : owned_paths_)
      directories.insert((directory_ / path).parent_path());
    for (const Path& directory : directories) {
      std::error_code ignored_error;
      for (const fs::directory_entry& entry : fs::directory_iterator(directory, ignored_error)) {
        const bool tagged = entry.path().filename().native().contains(temporary_marker_);
        if (tagged && entry.is_regular_file()) fs::remove(entry);
      }
    }
  }

  const AtomicFileSet& file_set_;
  Path directory_;
  std::string temporary_marker_;  // In each temporary file name; unique to this file set.
  Path staging_directory_;
  std::string tag_;
  std::set<std::string> owned_paths_;
  std::vector<Path> rollback_paths_;  // Removed in reverse order unless the root is replaced.
  int lock_descriptor_ = -1;
  WriteResult result_;
};

}  // namespace

std::string FormatWriteSummary(const WriteResult& result, const Path& directory) {
  std::string text = "wrote " + Printable((directory / result.files.front()).native());
  if (result.files.size() > 1) text += " and " + FormatCount(result.files.size() - 1, "more file");
  absl::StrAppend(&text, " (", FormatByteSize(result.bytes), ")");
  if (!result.removed.empty())
    text += "; removed " + FormatCount(result.removed.size(), "stale file");
  return text;
}

AtomicFileSet::Part MakeConstantPart(std::string stem, const Tensor& value, ConstantFormat format) {
  return {std::move(stem), std::string(GetFileExtension(format)),
          [value, format](FileWriter& file) { WriteConstant(value, format, file); }};
}

WriteResult WriteFileSet(const AtomicFileSet& file_set, const Path& directory, bool force) {
  try {
    return FileSetWriter(file_set, directory.empty() ? "." : directory).Write(force);
  } catch (const fs::filesystem_error& error) {
    const Path& path = error.path2().empty() ? error.path1() : error.path2();
    ThrowFileError(path, "cannot be written: " + error.code().message());
  }
}

}  // namespace oi
