// Parses the command line and validates its syntax, without reading any file.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "onnx_import/model.h"

namespace onnx_import::cli {

class UsageError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Arguments {
  bool writes_to_stdout() const { return output_path.empty() || output_path == "-"; }

  int (*command)(const Arguments&) = nullptr;
  std::string model;
  std::vector<std::string> cases;
  std::string expression;
  std::string application;
  std::string bundle;

  Options options;  // Excludes the settings from `config` and `constants`.
  std::string config;
  std::map<std::string, std::string> constants;  // File paths, by input name.
  std::map<std::string, std::string> inputs;     // File paths, or literals for `eval`.
  std::string data_directory;

  std::optional<Format> format = Format::kExpr;  // nullopt for `--emit ops`.
  std::string output_path;
  WriteOptions write_options;

  size_t documents_per_call = 1;
  bool json = false;
  bool profile = false;
};

// Returns nullopt after printing the help or the version.
std::optional<Arguments> ParseArguments(std::vector<std::string> tokens);

}  // namespace onnx_import::cli
