#include "test_case.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "onnx_import/text.h"

namespace onnx_import::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void ThrowFileError(const fs::path& path, const std::string& message) {
  throw Error(Printable(path.native() + ": " + message));
}

void ReadSettings(const fs::path& path, TestCase& test) {
  try {
    const auto json = nlohmann::json::parse(std::ifstream(path), /*cb=*/nullptr,
                                            /*allow_exceptions=*/true, /*ignore_comments=*/true);
    test.rtol = json.value("rtol", test.rtol);
    test.atol = json.value("atol", test.atol);
    test.query_inputs = json.value("query_inputs", test.query_inputs);
  } catch (const nlohmann::json::exception& error) {
    ThrowFileError(path, error.what());
  }
}

std::string FormatElement(const Tensor& tensor, size_t index) {
  return Tensor::Copy(tensor.GetRow(index, 1), {})->ToString();
}

std::string FormatType(const Tensor& tensor) {
  return ToString(tensor.type()) + ToString(tensor.shape());
}

}  // namespace

TestCase ReadTestCase(const fs::path& directory) {
  if (!fs::is_directory(directory)) ThrowFileError(directory, "no such directory");
  TestCase test{.model = directory / "model.onnx"};
  if (!fs::exists(test.model) && fs::exists(directory / "model.ort"))
    test.model = directory / "model.ort";
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    if (entry.path().filename().native().starts_with("test_data_set_")) {
      test.data_sets.push_back(entry.path());
    }
  }
  if (test.data_sets.empty()) ThrowFileError(directory, "contains no test_data_set_0");
  std::ranges::sort(test.data_sets);
  for (const char* name : {"data.json", "case.json"}) {
    if (fs::is_regular_file(directory / name)) ReadSettings(directory / name, test);
  }
  return test;
}

std::vector<Tensor> ReadExpectedOutputs(const fs::path& data_set) {
  std::vector<Tensor> outputs;
  for (size_t k = 0;; ++k) {
    const fs::path path = data_set / ("output_" + std::to_string(k) + ".pb");
    if (k > 0 && !fs::exists(path)) return outputs;
    outputs.append_range(*Tensor::ReadSequence(path));
  }
}

std::optional<std::string> CompareTensors(const TestCase& test, const Tensor& actual,
                                          const Tensor& expected) {
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) {
    return "is " + FormatType(actual) + ", expected " + FormatType(expected);
  }
  const std::vector<double> actual_values = actual.ToDoubles();
  const std::vector<double> expected_values = expected.ToDoubles();
  // Integers and strings have no rounding error, so `rtol` does not apply to them.
  // ONNX's test runner allows bfloat16 an error of 2 ULP, which exceeds the default `rtol`.
  const double min_rtol = actual.type() == ElementType::kBFloat16 ? 0x1p-6 : 0;
  const double rtol = IsFloating(actual.type()) ? std::max(test.rtol, min_rtol) : 0;
  const double atol = actual.type() == ElementType::kString ? 0 : test.atol;
  size_t mismatch_count = 0;
  size_t first_mismatch = 0;
  for (size_t i = 0; i < actual_values.size(); ++i) {
    const bool close =
        std::isfinite(expected_values[i]) && std::abs(actual_values[i] - expected_values[i]) <=
                                                 atol + rtol * std::abs(expected_values[i]);
    if (close || actual_values[i] == expected_values[i] ||
        (std::isnan(actual_values[i]) && std::isnan(expected_values[i])))
      continue;
    if (mismatch_count++ == 0) first_mismatch = i;
  }
  if (mismatch_count == 0) return std::nullopt;
  return "differs in " + std::to_string(mismatch_count) + " of " +
         std::to_string(actual_values.size()) + " elements; element " +
         std::to_string(first_mismatch) + " is " + FormatElement(actual, first_mismatch) +
         ", expected " + FormatElement(expected, first_mismatch);
}

}  // namespace onnx_import::cli
