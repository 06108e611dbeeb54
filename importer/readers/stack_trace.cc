#include "importer/readers/stack_trace.h"

#include "absl/strings/str_cat.h"

namespace oi {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Formats the frame whose path ends at index `end` of `trace`, and whose line number starts
// `separator_length` characters later. Returns "" for a frame inside PyTorch.
std::string FormatFrame(std::string_view trace, size_t end, size_t separator_length) {
  std::string_view path = trace.substr(0, end);
  path.remove_prefix(path.find_last_of("\n\"") + 1);
  if (path.find("/torch/") != kNotFound || path.find("\\torch\\") != kNotFound) return "";
  path.remove_prefix(path.find_last_of("/\\") + 1);
  const std::string_view rest = trace.substr(end + separator_length);
  const std::string_view line = rest.substr(0, rest.find_first_not_of("0123456789"));
  return line.empty() ? "" : absl::StrCat(std::string(path), ":", std::string(line));
}

}  // namespace

std::string ExtractSourceLocation(std::string_view trace) {
  constexpr int kMaxFrames = 32;
  std::string frame;
  // Python's format, innermost last: File "/x/model.py", line 41, in forward
  constexpr std::string_view kPythonSeparator = "\", line ";
  size_t position = trace.size();
  for (int frame_count = 0; frame.empty() && frame_count < kMaxFrames && position > 0;
       ++frame_count) {
    if ((position = trace.rfind(kPythonSeparator, position - 1)) == kNotFound) break;
    frame = FormatFrame(trace, position, kPythonSeparator.size());
  }
  // TorchScript's format, innermost first: /x/model.py(41): forward
  position = 0;
  for (int frame_count = 0; frame.empty() && frame_count < kMaxFrames; ++frame_count) {
    if ((position = trace.find(".py(", position)) == kNotFound) break;
    frame = FormatFrame(trace, position += 3, 1);
  }
  return frame;
}

}  // namespace oi
