// What identifies a model, so that importing it again can be told from a name collision.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "expression/expression_module.h"
#include "operations/model.h"

namespace onnx_import {

struct ModelSource {
  struct Input {
    // For each axis: nullopt if its size is fixed, and otherwise its symbolic name or "".
    std::vector<std::optional<std::string>> symbols;
    bool has_rank = true;
    bool is_required = true;  // False if an initializer provides a default.
  };

  std::filesystem::path path;  // Absolute, or empty for a model in memory.
  std::string default_name;
  std::string checksum;  // Of the operators and the weights, including external data.
  std::map<std::string, Input> inputs;
  std::map<std::string, std::string> metadata;
};

ModelSource DescribeSource(const oi::Model& model, std::filesystem::path path, std::string name);
ModelSource DescribeSource(const oi::ExpressionModule& manifest, std::filesystem::path path);

}  // namespace onnx_import
