#include "api/package/model_source.h"

#include <xxhash.h>

#include <format>
#include <span>
#include <string_view>
#include <utility>

#include "importer/importer.h"

namespace onnx_import {
namespace {

class ModelHasher {
 public:
  template <typename T>
  void AddValues(std::span<const T> values) {
    hash_ = XXH3_64bits_withSeed(values.data(), values.size_bytes(), hash_);
  }

  void Add(const std::string& text) { AddValues<char>(text); }

  void Add(const oi::Array& array) {
    const oi::Array cells = array.ToContiguous();
    AddValues<int64_t>(cells.shape());
    AddValues<char>({static_cast<const char*>(cells.data()),
                     static_cast<size_t>(cells.size() * GetCellBytes(cells.cell()))});
  }

  void Add(const oi::OnnxTensor& tensor) {
    Add(tensor.name);
    Add(tensor.cells);
  }

  void Add(const oi::OnnxAttribute& attribute) {
    Add(attribute.name);
    AddValues<int64_t>(attribute.ints);
    AddValues<float>(attribute.floats);
    AddAll(attribute.strings);
    AddAll(attribute.tensors);
    for (const auto& graph : attribute.graphs) Add(*graph);
  }

  void Add(const oi::OnnxGraph& graph) {
    for (const oi::OnnxNode& node : graph.nodes) {
      Add(node.op);
      AddAll(node.inputs);
      AddAll(node.outputs);
      AddAll(node.attributes);
    }
    AddAll(graph.initializers);
    for (const oi::OnnxValueInfo& output : graph.outputs) Add(output.name);
  }

  template <typename T>
  void AddAll(const std::vector<T>& items) {
    for (const T& item : items) Add(item);
  }

  std::string FormatChecksum() const { return std::format("{:016x}", hash_); }

 private:
  XXH64_hash_t hash_ = 0;
};

ModelSource::Input DescribeInput(const oi::OnnxType& declared) {
  const bool is_optional =
      declared.kind == oi::OnnxType::Kind::kOptional && !declared.contained_types.empty();
  const oi::OnnxType& type = is_optional ? declared.contained_types[0] : declared;
  ModelSource::Input input = {.has_rank = type.shape.has_value(), .is_required = false};
  if (!type.shape) return input;
  for (const auto& [size, name] : *type.shape) {
    const bool is_unnamed_batch = input.symbols.empty() && name.empty();
    input.symbols.emplace_back();
    if (!size) input.symbols.back() = is_unnamed_batch ? "batch" : name;
  }
  return input;
}

}  // namespace

ModelSource DescribeSource(const oi::Model& model, std::filesystem::path path, std::string name) {
  ModelHasher hasher;
  hasher.Add(model.graph);
  for (const oi::OnnxFunction& function : model.functions) hasher.Add(function.body);
  ModelSource source = {std::move(path), std::move(name), hasher.FormatChecksum()};
  source.metadata = model.metadata;
  for (const auto& [input, type] : model.graph.inputs) source.inputs[input] = DescribeInput(type);
  for (const oi::OnnxValueInfo* input : oi::GetRequiredInputs(model))
    source.inputs[input->name].is_required = true;
  return source;
}

ModelSource DescribeSource(const oi::ExpressionModule& manifest, std::filesystem::path path) {
  ModelHasher hasher;
  for (const auto& function : manifest.functions) hasher.Add(function.expression);
  for (const auto& constant : manifest.constants) hasher.Add(constant.value.cells);
  ModelSource source = {std::move(path), manifest.name, hasher.FormatChecksum()};
  for (const auto& input : manifest.inputs) source.inputs.try_emplace(input.port.name);
  return source;
}

}  // namespace onnx_import
