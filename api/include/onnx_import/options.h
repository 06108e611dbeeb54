#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnx_import/result.h"
#include "onnx_import/tensor.h"

namespace onnx_import {

// Binds inputs to rank features. Inputs bound to `query(...)` are read once per query.
struct Binding {
  std::string pattern;  // An input name, or an RE2 pattern that must match the full name.
  // `query(\1)`, `attribute(e):tensor<bfloat16>(x[384])` or `bm25(title)`. `@FILE` and `@metadata`
  // read `columns` from a text file, a LightGBM or XGBoost model, or the ONNX model's metadata.
  std::string feature;
  std::vector<std::string> columns = {};  // Instead of `feature`: one scalar feature per cell.
};

// Resource limits by name, such as {{"nodes", 5'000'000}}.
using Limits = std::map<std::string, int64_t>;

// Import settings. A dimension, input or output name that the model lacks is an error.
struct ONNX_IMPORT_EXPORT Options {
  // Returns these options merged with the JSON config file at `path`. These take precedence.
  Result<Options> WithConfig(const std::filesystem::path& path) const;

  // Parses a shape in command-line syntax, such as `2x3`. Empty `text` is the shape of a scalar.
  static Result<Shape> ParseShape(std::string_view text);

  std::string name = {};  // The prefix of function and constant names. Defaults to the file's stem.
  std::map<std::string, int64_t> dims = {};  // Symbolic dimensions. The batch axis defaults to 1.
  std::map<std::string, Shape> shapes = {};  // By input name.
  Tensors constants = {};
  std::vector<Binding> bindings = {};  // The first match applies. Defaults to `attribute(NAME)`.
  // Any values of the graph, each optionally renamed with `NAME=ALIAS`. Defaults to its outputs.
  std::vector<std::string> outputs = {};
  Limits limits = {};

  // Sample inputs, which resolve unknown sizes. See also Model::specialized_inputs.
  Tensors samples = {};
  // Whether each row of a sample is a document, so that the batch axis stays 1.
  bool per_document = false;

  // Packs the weights while loading, and frees the graph. Such a model cannot be emitted.
  bool scoring_only = false;
  // "baseline", "avx2" or "avx512". Defaults to the widest that the CPU supports.
  std::string simd = {};

  // The upper bounds of symbolic dimensions whose size is given when scoring, and may differ
  // between documents. Such a model cannot be emitted.
  std::map<std::string, int64_t> max_dims = {};
  // Of the matrix products with constant weights: "float32" (the default) or "int16".
  std::string precision = {};
  // The number of threads that share one call, 1 by default. The results do not depend on it.
  std::optional<int> threads = {};
};

}  // namespace onnx_import
