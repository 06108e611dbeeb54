#pragma once

#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>

#include "base/error.h"
#include "base/files.h"

namespace oi {

inline void WriteFile(const Path& path, std::string_view bytes) {
  FileWriter writer(path);
  writer.Write(bytes);
  writer.Commit();
}

// Creates a directory, and removes it recursively on destruction.
class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    std::string name = std::filesystem::temp_directory_path() / "onnx-import-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      ThrowError(ErrorCode::kFileSystem, "cannot create the directory {}", name);
    }
    path_ = std::filesystem::canonical(name);
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() { std::filesystem::remove_all(path_); }

  const Path& path() const { return path_; }
  Path operator/(const Path& name) const { return path_ / name; }

  Path CreateFile(const Path& name, std::string_view bytes) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    WriteFile(path_ / name, bytes);
    return path_ / name;
  }

  // Returns the contents of each file, keyed by relative path. An empty directory counts as an
  // empty file.
  std::map<std::string, std::string> ReadAllFiles() const {
    std::map<std::string, std::string> contents;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
      if (entry.is_directory() && !std::filesystem::is_empty(entry)) continue;
      contents[entry.path().lexically_relative(path_)] =
          entry.is_directory() ? "" : ReadFile(entry);
    }
    return contents;
  }

 private:
  Path path_;
};

}  // namespace oi
