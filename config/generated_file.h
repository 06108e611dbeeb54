// Checksums that distinguish an unmodified file that onnx-import wrote from a file of the user.
// Text is checksummed without its carriage returns, which version control may add.
#pragma once

#include <string>
#include <string_view>

#include "base/files.h"

namespace oi {

// A file that checksums itself contains this placeholder, which InsertChecksum() fills in.
inline constexpr std::string_view kChecksumPlaceholder = "onnx-import 00000000";
std::string InsertChecksum(std::string text);
bool HasValidChecksum(const std::string& text);

// Each returns 8 hexadecimal digits.
std::string ComputeTextChecksum(std::string text);
std::string ComputeFileChecksum(const Path& path, bool is_text);

// Whether `path` is a regular file with a valid checksum that directly follows `prefix`, which
// identifies the kind of file.
bool IsGeneratedFile(const Path& path, std::string_view prefix);

// Throws unless `path` is absent, empty, or a generated file with `prefix`.
void CheckReplaceable(const Path& path, std::string_view prefix);

// The error for an attempt to replace a file of the user.
Error MakeFileConflictError(const Path& path);

}  // namespace oi
