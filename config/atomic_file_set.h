// Atomically replaces a set of files in a shared directory: a root file, such as a rank profile,
// and the parts that it references. The root and its parts are always all old or all new.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "tensor/constant_file.h"

namespace oi {

struct FileSetOptions {
  bool force = false;             // Overwrites files that are edited or not written by onnx-import.
  bool binary_constants = false;  // Writes .tbf instead of JSON.
};

// Paths are relative to the output directory.
struct WriteResult {
  std::vector<std::string> files;  // The root is first.
  std::vector<std::string> removed;
  int64_t bytes = 0;
};

// `wrote app/schemas/doc/ranker.profile and 6 more files (1.2 MB); removed 1 stale file`
std::string FormatWriteSummary(const WriteResult& result, const Path& directory);

struct AtomicFileSet {
  struct Part {
    std::string stem;
    std::string extension;
    std::function<void(FileWriter&)> write;

    std::string path(const std::string& tag = "") const { return stem + tag + extension; }
  };

  // How a root refers to a part. The roots that version 0.1 wrote have no part checksums.
  struct Reference {
    std::string path;
    std::string checksum = {};
  };

  std::string root;
  std::vector<Part> parts;
  // Returns the root's contents, with the checksum of InsertChecksum() and a reference to each
  // part.
  std::function<std::string(std::span<const Reference>)> format_root;
  std::function<std::vector<Reference>(const std::string& root_text)> parse_references;
  // If set, is called with the directory locked, and may throw to keep an existing root.
  std::function<void(const std::string& root_text)> check_existing_root = {};
};

AtomicFileSet::Part MakeConstantPart(std::string stem, const Tensor& value, ConstantFormat format);

// Replaces the file set with the same root and removes its stale parts. Other files are unchanged.
// Without `force`, throws instead of replacing or removing a file that has no valid checksum.
WriteResult WriteFileSet(const AtomicFileSet& file_set, const Path& directory, bool force);

}  // namespace oi
