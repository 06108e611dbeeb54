// An ONNX model as plain structs. The .onnx and .ort readers both produce it, so later stages are
// independent of the file format.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensor/array.h"
#include "tensor/element_type.h"

namespace oi {

struct OnnxTensor {
  std::string name;
  ElementType element = ElementType::kFloat;
  Array cells;  // In any cell type that represents the values. A string is stored as its hash.
  std::vector<std::string> strings;
  // The exact bits of all 64-bit integers if `cells` rounds any of them, and otherwise empty.
  std::vector<uint64_t> wide_integers;
  // Why `cells` could not be loaded, such as an unsupported element type. It is reported only if
  // the tensor is used.
  std::string error_message;
};

struct OnnxType {
  enum class Kind : uint8_t { kUnknown, kTensor, kSequence, kMap, kOptional };
  struct Dimension {
    std::optional<int64_t> value;
    std::string name;  // The symbolic name of a dynamic dimension. May be empty.
  };

  Kind kind = Kind::kUnknown;
  int32_t element = 0;  // The TensorProto.DataType of a tensor's elements, or of a map's keys.
  std::optional<std::vector<Dimension>> shape;
  std::vector<OnnxType> contained_types;  // The item type of a sequence, map or optional.
};

struct OnnxValueInfo {
  std::string name;
  OnnxType type;
};

struct OnnxGraph;

// A single value is stored as a list of length 1.
struct OnnxAttribute {
  enum class Kind : uint8_t { kInts, kFloats, kStrings, kTensors, kGraphs, kTypes };

  std::string name;
  Kind kind = Kind::kInts;
  IntList ints;
  std::vector<float> floats;
  std::vector<std::string> strings;
  std::vector<OnnxTensor> tensors;
  std::vector<std::shared_ptr<const OnnxGraph>> graphs;
  std::vector<OnnxType> types;
  std::string ref_attr_name;  // In a function body: the caller's attribute that provides the value.
};

struct OnnxNode {
  std::string name;
  std::string op;
  std::string domain;  // Empty for ai.onnx.
  std::string overload;
  std::optional<int64_t> version;   // Set in .ort files, where it overrides the domain's opset.
  std::vector<std::string> inputs;  // An empty name marks an omitted optional input.
  std::vector<std::string> outputs;
  std::vector<OnnxAttribute> attributes;
  std::string source;  // The source location that the exporter recorded, such as `model.py:41`.
};

struct OnnxGraph {
  std::string name;
  std::vector<OnnxNode> nodes;  // In any order.
  std::vector<OnnxTensor> initializers;
  std::vector<OnnxValueInfo> inputs;
  std::vector<OnnxValueInfo> outputs;
  std::vector<OnnxValueInfo> value_infos;  // The declared types of intermediate values.
};

// Maps a domain to its opset version.
using Opsets = std::map<std::string, int64_t>;

struct OnnxFunction {
  std::string domain;
  std::string overload;
  OnnxGraph body;  // `body.name` is the function's name.
  std::vector<OnnxAttribute> defaults;
  Opsets opsets;
};

struct Model {
  std::string producer;  // The producer's name and version.
  Opsets opsets;
  OnnxGraph graph;
  std::vector<OnnxFunction> functions;
  std::map<std::string, std::string> metadata;
};

}  // namespace oi
