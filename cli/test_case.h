// A directory in ONNX's test layout: model.onnx or model.ort, and
// test_data_set_N/{input,output}_K.pb.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "onnx_import/tensor.h"

namespace onnx_import::cli {

struct TestCase {
  std::filesystem::path model;
  std::vector<std::filesystem::path> data_sets;

  // From case.json or data.json. The defaults are those of ONNX's own tests.
  double rtol = 1e-3;
  double atol = 1e-7;
  std::vector<std::string> query_inputs;
};

TestCase ReadTestCase(const std::filesystem::path& directory);

std::vector<Tensor> ReadExpectedOutputs(const std::filesystem::path& data_set);

// Describes how `actual` differs from `expected`, or returns nullopt if it is within tolerance.
std::optional<std::string> CompareTensors(const TestCase& test, const Tensor& actual,
                                          const Tensor& expected);

}  // namespace onnx_import::cli
