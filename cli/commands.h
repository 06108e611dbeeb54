// Each command returns its exit status, or throws an Error.
#pragma once

#include "arguments.h"
#include "onnx_import/model_file.h"

namespace onnx_import::cli {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsageError = 2;

int ExecuteEmit(const Arguments& arguments);
int ExecuteInspect(const Arguments& arguments);
int ExecuteRun(const Arguments& arguments);
int ExecuteVerify(const Arguments& arguments);
int ExecuteBench(const Arguments& arguments);
int ExecuteMigrate(const Arguments& arguments);
int ExecuteEval(const Arguments& arguments);

// The settings of `--config`, overridden by those of the flags.
Options ReadOptions(const Arguments& arguments);

// A model file and its import options, whose `samples` are the tensors of `--data` and `--input`.
struct ImportRequest {
  ModelFile file;
  Options options;
};
ImportRequest ReadImportRequest(const Arguments& arguments);

// Imports the model, and frees the file's memory.
Model ImportModel(ImportRequest request);

// Formats a note on the non-empty Model::specialized_inputs.
std::string FormatSpecialization(std::span<const std::string> inputs);

// Returns `samples` without those that became constants of `model`.
Tensors SelectRuntimeInputs(const Model& model, const Tensors& samples);

}  // namespace onnx_import::cli
