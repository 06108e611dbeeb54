// A C++20 program that uses the installed library. The argument is examples/ranker.onnx.
#include <onnx_import/model.h>

#include <cstdio>
#include <exception>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  try {
    const onnx_import::Model model = *onnx_import::Model::Load(argv[1], {.outputs = {"missing"}});
  } catch (const onnx_import::Error& error) {
    const bool is_invalid_option = error.code() == onnx_import::ErrorCode::kInvalidOption;
    std::printf("caught %s\n", is_invalid_option ? "an invalid option" : error.what());
  }
  std::printf("%d uncaught exceptions\n", std::uncaught_exceptions());
  const onnx_import::Model model = *onnx_import::Model::Load(argv[1]);
  std::printf("%zu inputs\n", model.inputs().size());
}
