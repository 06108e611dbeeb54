#include <string>

#include "onnx_import/text.h"
#include "test/fuzz/harness.h"

// Evaluates the expression and, if that succeeds, compiles it as the only function of a manifest.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace onnx_import;
  static const std::map<std::string, std::string> kFeatures = {
      {"s", "2"},
      {"t", "tensor<float>(a[3]):[1,-2,0.1]"},
      {"m", "tensor(a[3],b[2]):[[1,2],[3,4],[5,6]]"},
      {"u", "tensor<int8>(b[2],c[1]):[[9],[-1]]"},
  };
  const Result<std::string> value =
      Evaluate(ToStringView(data, size), kFeatures, GetFuzzingLimits());
  if (!CheckResult(value)) return 0;

  const auto format_type = [](const std::string& literal) {
    return JsonString(literal.starts_with("tensor") ? literal.substr(0, literal.find(':'))
                                                    : "double");
  };
  std::string inputs;
  for (const auto& [name, literal] : kFeatures) {
    inputs += std::string(inputs.empty() ? "" : ",") + R"({"onnx_name": ")" + name +
              R"(", "feature": ")" + name + R"(", "type": )" + format_type(literal) + "}";
  }
  FuzzModelFile(
      R"({"format_version": 1, "name": "m", "constants": [], "checks": [], "inputs": [)" + inputs +
      R"(], "outputs": [{"onnx_name": "y", "function": "y"}], "functions": [{"name": "y", "type": )" +
      format_type(*value) + R"(, "expression": )" + JsonString(ToStringView(data, size)) + "}]}");
  return 0;
}
