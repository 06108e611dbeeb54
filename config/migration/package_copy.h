// The working copy of an application package that is being migrated.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace oi::migration {

// A temporary directory, which the destructor removes. It has no symbolic links, so writing to it
// cannot change the original.
class PackageCopy {
 public:
  // `output` is empty for a dry run. Throws if it and `original` contain each other.
  PackageCopy(const Path& original, const Path& output);
  PackageCopy(const PackageCopy&) = delete;
  PackageCopy& operator=(const PackageCopy&) = delete;
  ~PackageCopy();

  const Path& root() const { return root_; }

  // Sets the contents of `files`, which are keyed by path, and restores the files of the previous
  // call that it omits.
  void SetEditedFiles(const std::map<std::string, std::string>& files);

  // The sorted paths of the files that were added, changed or removed.
  std::vector<std::string> FindChangedFiles() const;

  // Returns a unified diff of `paths`. Shows no contents for weights and other large files.
  std::string FormatDiff(const std::vector<std::string>& paths) const;

  // Moves the files to the output directory. A new directory appears atomically. In an existing
  // one, it replaces or removes only unedited files of an earlier call, and throws before any
  // change if another file is in the way, unless `force` is set.
  void Commit(bool force);

 private:
  Path original_;
  Path output_;
  Path temporary_directory_;
  Path root_;
  std::vector<std::string> edited_paths_;
};

}  // namespace oi::migration
