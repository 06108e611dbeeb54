#include "terminal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <system_error>

#include "onnx_import/result.h"

namespace onnx_import::cli {

void Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return;
  }
  if (errno == EPIPE) throw BrokenPipeError();
  throw Error("standard output: cannot be written: " + std::generic_category().message(errno));
}

void PrintDiagnostic(std::string_view line) {
  std::fwrite(line.data(), 1, line.size(), stderr);
  std::fputc('\n', stderr);
}

std::string FormatMeasurement(double value) {
  const int decimals = value > 0 ? static_cast<int>(std::clamp(3 - std::log10(value), 0., 9.)) : 0;
  std::array<char, 320> digits{};
  return {
      digits.data(),
      std::to_chars(digits.begin(), digits.end(), value, std::chars_format::fixed, decimals).ptr};
}

ProgressIndicator::ProgressIndicator(std::string activity) {
  if (isatty(STDERR_FILENO) == 1)
    thread_ = std::thread(&ProgressIndicator::Show, this, std::move(activity));
}

ProgressIndicator::~ProgressIndicator() {
  {
    const std::scoped_lock lock(mutex_);
    finished_ = true;
  }
  finished_condition_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void ProgressIndicator::Show(const std::string& activity) {
  std::unique_lock lock(mutex_);
  int seconds = 0;
  while (!finished_condition_.wait_for(lock, std::chrono::seconds(1), [&] { return finished_; })) {
    std::fprintf(stderr, "\r%s... %d s", activity.c_str(), ++seconds);
  }
  if (seconds > 0) std::fputs("\r\033[K", stderr);
}

}  // namespace onnx_import::cli
