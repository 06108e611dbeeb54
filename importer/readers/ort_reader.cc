#include "importer/readers/ort_reader.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/numbers.h"
#include "base/error.h"
#include "base/strings.h"
#include "importer/readers/flatbuffer_reader.h"
#include "importer/readers/onnx_reader.h"
#include "importer/readers/raw_tensor.h"

namespace oi {
namespace {

constexpr int kMaxFormatVersion = 6;

// The schema indexes of the fields that are read, for each table.
// clang-format off
struct SessionField { enum { kFormat = 0, kModel = 1 }; };
struct ModelField { enum { kIrVersion = 0, kOpsets = 1, kProducer = 2, kProducerVersion = 3,
                           kGraph = 7, kMetadata = 9 }; };
struct MetadataField { enum { kKey = 0, kValue = 1 }; };
struct OpsetField { enum { kDomain = 0, kVersion = 1 }; };
struct GraphField { enum { kInitializers = 0, kValues = 1, kNodes = 2, kInputs = 5, kOutputs = 6,
                           kSparseInitializers = 7 }; };
struct NodeField { enum { kName = 0, kDomain = 2, kVersion = 3, kOp = 5, kInputs = 8, kOutputs = 9,
                          kAttributes = 10 }; };
struct AttributeField { enum { kName = 0, kType = 2, kFloat = 3, kInt = 4, kString = 5, kTensor = 6,
                               kGraph = 7, kFloats = 8, kInts = 9, kStrings = 10, kTensors = 11 }; };
struct TensorField { enum { kName = 0, kShape = 2, kType = 3, kBytes = 4, kStrings = 5,
                            kExternalOffset = 6 }; };
struct SparseField { enum { kValues = 0, kIndices = 1, kShape = 2 }; };
struct ValueField { enum { kName = 0, kType = 2 }; };
struct TypeField { enum { kKind = 1, kContent = 2 }; };
struct TensorTypeField { enum { kElement = 0, kShape = 1 }; };
struct SequenceTypeField { enum { kItem = 0 }; };
struct MapTypeField { enum { kKey = 0, kItem = 1 }; };
struct ShapeField { enum { kAxes = 0 }; };
struct AxisField { enum { kSize = 0 }; };
struct SizeField { enum { kKind = 0, kValue = 1, kName = 2 }; };
// clang-format on

enum class AttributeType : int32_t {
  kFloat = 1,
  kInt,
  kString,
  kTensor,
  kGraph,
  kFloats,
  kInts,
  kStrings,
  kTensors
};
enum class TypeKind : uint8_t { kTensor = 1, kSequence, kMap };
constexpr int8_t kFixedSize = 1;

OnnxType ReadTensorType(const FlatBufferTable& table) {
  OnnxType type{OnnxType::Kind::kTensor, table.GetScalar<int32_t>(TensorTypeField::kElement)};
  const FlatBufferTable shape = table.GetTable(TensorTypeField::kShape);
  if (!shape.is_present()) return type;
  type.shape.emplace();
  for (const FlatBufferTable& axis : shape.GetTables(ShapeField::kAxes)) {
    const FlatBufferTable size = axis.GetTable(AxisField::kSize);
    const auto value = size.GetScalar<int64_t>(SizeField::kValue);
    const bool is_fixed = size.GetScalar<int8_t>(SizeField::kKind) == kFixedSize && value >= 0;
    type.shape->push_back(
        {is_fixed ? std::optional(value) : std::nullopt, size.GetString(SizeField::kName)});
  }
  return type;
}

// `depth` is the number of graphs and types that enclose the one being read.
class OrtReader {
 public:
  explicit OrtReader(const Limits& limits) : limits_(limits) {}

  OnnxGraph ReadGraph(const FlatBufferTable& table, int depth) {
    limits_.Check(&Limits::graph_nesting, depth);
    OnnxGraph graph;
    for (const FlatBufferTable& node : table.GetTables(GraphField::kNodes)) {
      graph.nodes.push_back(ReadNode(node, depth));
    }
    for (const FlatBufferTable& tensor : table.GetTables(GraphField::kInitializers)) {
      graph.initializers.push_back(ReadTensor(tensor));
    }
    for (const FlatBufferTable& tensor : table.GetTables(GraphField::kSparseInitializers)) {
      graph.initializers.push_back(ReadSparseTensor(tensor));
    }
    ReadVariables(table, depth, graph);
    return graph;
  }

 private:
  // Inputs and outputs are stored as names. Their types are in the graph's list of all values.
  void ReadVariables(const FlatBufferTable& table, int depth, OnnxGraph& graph) const {
    std::map<std::string, FlatBufferTable> types;
    for (const FlatBufferTable& value : table.GetTables(GraphField::kValues)) {
      std::string name = value.GetString(ValueField::kName);
      if (name.empty()) continue;
      types.emplace(name, value.GetTable(ValueField::kType));
      graph.value_infos.push_back(
          {std::move(name), ReadType(value.GetTable(ValueField::kType), depth)});
    }
    const auto read_variables = [&](int field) {
      std::vector<OnnxValueInfo> variables;
      for (const std::string& name : table.GetStrings(field)) {
        const auto found = types.find(name);
        variables.push_back(
            {name, found == types.end() ? OnnxType{} : ReadType(found->second, depth)});
      }
      return variables;
    };
    graph.inputs = read_variables(GraphField::kInputs);
    graph.outputs = read_variables(GraphField::kOutputs);
  }

  OnnxType ReadType(const FlatBufferTable& table, int depth) const {
    limits_.Check(&Limits::graph_nesting, depth);
    const FlatBufferTable content = table.GetTable(TypeField::kContent);
    switch (TypeKind{table.GetScalar<uint8_t>(TypeField::kKind)}) {
      case TypeKind::kTensor:
        return ReadTensorType(content);
      case TypeKind::kSequence:
        return {
            .kind = OnnxType::Kind::kSequence,
            .contained_types = {ReadType(content.GetTable(SequenceTypeField::kItem), depth + 1)}};
      case TypeKind::kMap:
        return {.kind = OnnxType::Kind::kMap,
                .element = content.GetScalar<int32_t>(MapTypeField::kKey),
                .contained_types = {ReadType(content.GetTable(MapTypeField::kItem), depth + 1)}};
    }
    return {};
  }

  OnnxNode ReadNode(const FlatBufferTable& table, int depth) {
    limits_.Check(&Limits::nodes, ++node_count_);
    OnnxNode node{.name = table.GetString(NodeField::kName),
                  .op = table.GetString(NodeField::kOp),
                  .domain = NormalizeDomain(table.GetString(NodeField::kDomain)),
                  .inputs = table.GetStrings(NodeField::kInputs),
                  .outputs = table.GetStrings(NodeField::kOutputs)};
    if (const auto version = table.GetScalar<int32_t>(NodeField::kVersion); version > 0) {
      node.version = version;
    }
    for (const FlatBufferTable& attribute : table.GetTables(NodeField::kAttributes)) {
      node.attributes.push_back(ReadAttribute(attribute, depth));
      node.attributes.back().name = attribute.GetString(AttributeField::kName);
    }
    return node;
  }

  OnnxAttribute ReadAttribute(const FlatBufferTable& table, int depth) {
    using enum OnnxAttribute::Kind;
    using Field = AttributeField;
    switch (AttributeType{table.GetScalar<int32_t>(Field::kType)}) {
      case AttributeType::kFloat:
        return {.kind = kFloats, .floats = {table.GetScalar<float>(Field::kFloat)}};
      case AttributeType::kFloats:
        return {.kind = kFloats, .floats = table.GetScalars<float>(Field::kFloats)};
      case AttributeType::kInt:
        return {.kind = kInts, .ints = {table.GetScalar<int64_t>(Field::kInt)}};
      case AttributeType::kInts:
        return {.kind = kInts, .ints = table.GetScalars<int64_t>(Field::kInts)};
      case AttributeType::kString:
        return {.kind = kStrings, .strings = {table.GetString(Field::kString)}};
      case AttributeType::kStrings:
        return {.kind = kStrings, .strings = table.GetStrings(Field::kStrings)};
      case AttributeType::kTensor:
        return {.kind = kTensors, .tensors = {ReadTensor(table.GetTable(Field::kTensor))}};
      case AttributeType::kTensors: {
        OnnxAttribute attribute{.kind = kTensors};
        for (const FlatBufferTable& tensor : table.GetTables(Field::kTensors)) {
          attribute.tensors.push_back(ReadTensor(tensor));
        }
        return attribute;
      }
      case AttributeType::kGraph:
        return {.kind = kGraphs,
                .graphs = {std::make_shared<OnnxGraph>(
                    ReadGraph(table.GetTable(Field::kGraph), depth + 1))}};
    }
    ThrowInvalidInput("the attribute {} has type {}, which is invalid in the ORT format",
                      Quoted(table.GetString(Field::kName)),
                      table.GetScalar<int32_t>(Field::kType));
  }

  OnnxTensor ReadTensor(const FlatBufferTable& table) const {
    std::string name = table.GetString(TensorField::kName);
    if (table.GetScalar<int64_t>(TensorField::kExternalOffset, -1) >= 0) {
      ThrowUnsupported(
          "tensor {} has external data, as in a training checkpoint; import the .onnx model",
          Quoted(name));
    }
    return MakeTensor(std::move(name), table.GetScalar<int32_t>(TensorField::kType),
                      table.GetScalars<int64_t>(TensorField::kShape),
                      table.GetString(TensorField::kBytes), table.GetStrings(TensorField::kStrings),
                      limits_);
  }

  OnnxTensor ReadSparseTensor(const FlatBufferTable& table) {
    const Shape shape = table.GetScalars<int64_t>(SparseField::kShape);
    limits_.Check(&Limits::computed_cells, densified_cells_ += CountCells(shape));
    const OnnxTensor values = ReadTensor(table.GetTable(SparseField::kValues));
    return Densify(values, ReadTensor(table.GetTable(SparseField::kIndices)), shape, limits_);
  }

  Limits limits_;
  int64_t node_count_ = 0;
  int64_t densified_cells_ = 0;
};

}  // namespace

Model ReadOrt(std::string_view bytes, const Limits& limits) {
  FlatBufferFile file(bytes);
  const FlatBufferTable session = file.GetRoot();
  const std::string format = session.GetString(SessionField::kFormat);
  if (int format_version = 0;
      !absl::SimpleAtoi(format, &format_version) || format_version > kMaxFormatVersion) {
    ThrowUnsupported(
        "version {} of the ORT format is not supported: expected at most {}; import the .onnx "
        "model",
        Quoted(format), kMaxFormatVersion);
  }
  const FlatBufferTable table = session.GetTable(SessionField::kModel);
  const FlatBufferTable graph = table.GetTable(ModelField::kGraph);
  if (!graph.is_present()) ThrowInvalidInput("the ORT format file contains no graph");
  CheckIrVersion(table.GetScalar<int64_t>(ModelField::kIrVersion, /*fallback=*/1));

  Model model{.producer = table.GetString(ModelField::kProducer),
              .graph = OrtReader(limits).ReadGraph(graph, 0)};
  const std::string version = table.GetString(ModelField::kProducerVersion);
  if (!version.empty()) model.producer += " " + version;
  for (const FlatBufferTable& opset : table.GetTables(ModelField::kOpsets)) {
    int64_t& opset_version = model.opsets[NormalizeDomain(opset.GetString(OpsetField::kDomain))];
    opset_version = std::max(opset_version, opset.GetScalar<int64_t>(OpsetField::kVersion));
  }
  for (const FlatBufferTable& entry : table.GetTables(ModelField::kMetadata))
    model.metadata[entry.GetString(MetadataField::kKey)] = entry.GetString(MetadataField::kValue);
  return model;
}

}  // namespace oi
