#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "base/error.h"
#include "onnx_import/tensor.h"
#include "tensor/constant_file.h"
#include "test/fuzz/harness.h"

// Parses the bytes as each tensor file format: .pb, .npy, JSON and Vespa's constant files.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace onnx_import;
  static const int kFileDescriptor = memfd_create("input", 0);
  if (ftruncate(kFileDescriptor, 0) != 0 || pwrite(kFileDescriptor, data, size, 0) != size)
    std::abort();
  const std::string path = "/proc/self/fd/" + std::to_string(kFileDescriptor);
  if (const Result<Tensor> tensor = Tensor::Read(path);
      CheckResult(tensor) && tensor->elements().size < 10'000)
    tensor->ToString();

  using enum oi::ConstantFormat;
  for (const char* type :
       {"tensor<float>(d1[4],d2[8])", "tensor<float>(d2[8])", "tensor<int8>(x[2])"}) {
    for (const oi::ConstantFormat format : {kJson, kJsonLz4, kBinary}) {
      try {
        oi::ReadConstant(ToStringView(data, size), format, oi::TensorType::Parse(type))
            .cells.ToDoubles();
      } catch (const oi::Error& error) {
        ValidateError(Error(error.diagnostics()));
      }
    }
  }
  return 0;
}
