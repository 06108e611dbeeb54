// A common interface for onnx-import and ONNX Runtime.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "bench/compare/workload.h"

namespace bench {

// A workload split into calls of equal batch size, with all buffers preallocated.
class PreparedCalls {
 public:
  virtual ~PreparedCalls() = default;

  // Every call includes the per-query work.
  virtual void RunCall(size_t call_index) = 0;

  // Returns the elements of each output of the last call. A string output is empty.
  virtual std::vector<std::vector<double>> GetOutputs() const = 0;
};

class Engine {
 public:
  virtual ~Engine() = default;
  virtual std::unique_ptr<PreparedCalls> PrepareCalls(const Workload& workload,
                                                      size_t batch_size) = 0;

  // Returns the floating-point operations for one document and its query, including padding, or 0
  // if the engine does not report them.
  virtual double CountFlops() const { return 0; }
};

// Each returns a single-threaded engine that is ready to score the model at `path`.
std::unique_ptr<Engine> LoadOnnxImport(const std::filesystem::path& path,
                                       const onnx_import::Options& options);
// Without VNNI, the default int8 kernels saturate. `is_exact` selects slower ones that do not.
std::unique_ptr<Engine> LoadOnnxRuntime(const std::filesystem::path& path, bool is_exact = false);

// Returns the version of the loaded shared library, which may be newer than its headers.
const char* GetOnnxRuntimeVersion();

// Returns one core's peak FLOP/s, with its widest vectors unless `restrict_to_avx2`.
double MeasurePeakFlops(bool restrict_to_avx2);

}  // namespace bench
