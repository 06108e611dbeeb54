// Results are written to standard output, and diagnostics and progress to standard error.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace onnx_import::cli {

// Thrown on EPIPE, such as when `head` exits. It is not reported.
class BrokenPipeError : public std::exception {};

// Writes to standard output, or throws.
void Print(std::string_view text);

// Writes a line to standard error.
void PrintDiagnostic(std::string_view line);

// Formats at least three significant digits, without an exponent: 0.0523, 5.23, 5231.
std::string FormatMeasurement(double value);

// During its lifetime, shows `activity` and the elapsed time once per second, if standard error is
// a terminal. The caller must not print in the meantime.
class ProgressIndicator {
 public:
  explicit ProgressIndicator(std::string activity);
  ProgressIndicator(const ProgressIndicator&) = delete;
  ProgressIndicator& operator=(const ProgressIndicator&) = delete;
  ~ProgressIndicator();

 private:
  void Show(const std::string& activity);

  std::mutex mutex_;
  std::condition_variable finished_condition_;
  bool finished_ = false;
  std::thread thread_;
};

// Returns `work()`, and shows a ProgressIndicator while it runs.
template <typename Work>
auto RunWithProgress(std::string activity, Work work) {
  const ProgressIndicator progress(std::move(activity));
  return work();
}

}  // namespace onnx_import::cli
