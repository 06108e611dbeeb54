#include "importer/readers/onnx_reader.h"

#include <google/protobuf/arena.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include <iterator>
#include <utility>

#include "base/error.h"
#include "importer/readers/raw_tensor.h"
#include "importer/readers/stack_trace.h"
#include "importer/readers/tensor_proto.h"

namespace oi {
namespace {

namespace protobuf = google::protobuf;
using Attribute = onnx::AttributeProto;

// Reads fields that ONNX added after 1.12 by field number, from the re-serialised message. This
// works whether or not the linked onnx library declares them, and requires only protobuf-lite.
class UnknownFieldReader {
 public:
  static constexpr int kNodeOverload = 8;
  static constexpr int kNodeMetadata = 9;
  static constexpr int kFunctionDefaults = 11;
  static constexpr int kFunctionOverload = 13;

  explicit UnknownFieldReader(const protobuf::MessageLite& message) {
    using Wire = protobuf::internal::WireFormatLite;
    const std::string bytes = message.SerializeAsString();
    protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                          static_cast<int>(bytes.size()));
    while (const uint32_t tag = stream.ReadTag()) {
      const bool is_valid =
          Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED
              ? Wire::ReadBytes(&stream,
                                &fields_.emplace_back(Wire::GetTagFieldNumber(tag), "").second)
              : Wire::SkipField(&stream, tag);
      if (!is_valid) {
        ThrowInvalidInput("the file is corrupt: cannot parse the fields of a {}",
                          message.GetTypeName());
      }
    }
  }

  std::string GetString(int field_number) const {
    const std::vector<std::string> values = GetFieldValues(field_number);
    return values.empty() ? "" : values.back();
  }

  template <typename Message>
  std::vector<Message> GetMessages(int field_number) const {
    std::vector<Message> messages;
    for (const std::string& bytes : GetFieldValues(field_number)) {
      if (!messages.emplace_back().ParseFromString(bytes)) {
        ThrowInvalidInput("the file is corrupt: cannot parse the message in field {}",
                          field_number);
      }
    }
    return messages;
  }

 private:
  std::vector<std::string> GetFieldValues(int field_number) const {
    std::vector<std::string> values;
    for (const auto& [number, bytes] : fields_) {
      if (number == field_number) values.push_back(bytes);
    }
    return values;
  }

  std::vector<std::pair<int, std::string>> fields_;  // The length-delimited ones, by field number.
};

std::vector<std::string> MoveStrings(protobuf::RepeatedPtrField<std::string>* strings) {
  return {std::make_move_iterator(strings->begin()), std::make_move_iterator(strings->end())};
}

Opsets ReadOpsets(const protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const onnx::OperatorSetIdProto& import : imports) {
    int64_t& version = opsets[NormalizeDomain(import.domain())];
    version = std::max<int64_t>(version, import.version());
  }
  return opsets;
}

template <typename TensorType>
OnnxType ReadTensorType(const TensorType& proto) {
  OnnxType type{OnnxType::Kind::kTensor, proto.elem_type()};
  if (!proto.has_shape()) return type;
  type.shape.emplace();
  for (const auto& dim : proto.shape().dim()) {
    const bool is_fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    type.shape->push_back(
        {is_fixed ? std::optional<int64_t>(dim.dim_value()) : std::nullopt, dim.dim_param()});
  }
  return type;
}

// Protobuf's recursion limit bounds the depth of this recursion, and of the one through subgraphs.
OnnxType ReadType(const onnx::TypeProto& proto) {
  using enum OnnxType::Kind;
  if (proto.has_tensor_type()) return ReadTensorType(proto.tensor_type());
  if (proto.has_sparse_tensor_type()) return ReadTensorType(proto.sparse_tensor_type());
  if (proto.has_sequence_type())
    return {kSequence, 0, {}, {ReadType(proto.sequence_type().elem_type())}};
  if (proto.has_optional_type())
    return {kOptional, 0, {}, {ReadType(proto.optional_type().elem_type())}};
  if (proto.has_map_type())
    return {kMap, proto.map_type().key_type(), {}, {ReadType(proto.map_type().value_type())}};
  return {};
}

std::vector<OnnxValueInfo> ReadVariables(
    const protobuf::RepeatedPtrField<onnx::ValueInfoProto>& protos) {
  std::vector<OnnxValueInfo> variables;
  for (const onnx::ValueInfoProto& proto : protos)
    variables.push_back({proto.name(), ReadType(proto.type())});
  return variables;
}

// Attributes have no `type` field before IR version 2.
Attribute::AttributeType GetAttributeType(const Attribute& proto) {
  if (proto.type() != Attribute::UNDEFINED) return proto.type();
  if (proto.has_g()) return Attribute::GRAPH;
  if (proto.has_t()) return Attribute::TENSOR;
  if (proto.floats_size() > 0) return Attribute::FLOATS;
  if (proto.strings_size() > 0) return Attribute::STRINGS;
  if (proto.has_f()) return Attribute::FLOAT;
  if (proto.has_s()) return Attribute::STRING;
  return proto.has_i() ? Attribute::INT : Attribute::INTS;
}

OnnxAttribute::Kind ToAttributeKind(Attribute::AttributeType type) {
  using enum OnnxAttribute::Kind;
  if (type == Attribute::INT || type == Attribute::INTS) return kInts;
  if (type == Attribute::FLOAT || type == Attribute::FLOATS) return kFloats;
  if (type == Attribute::STRING || type == Attribute::STRINGS) return kStrings;
  if (type == Attribute::GRAPH || type == Attribute::GRAPHS) return kGraphs;
  if (type == Attribute::TYPE_PROTO || type == Attribute::TYPE_PROTOS) return kTypes;
  return kTensors;
}

// Moves large fields out of the messages, which must not be used afterwards.
class OnnxReader {
 public:
  OnnxReader(const std::optional<Path>& directory, const Limits& limits)
      : tensor_reader_(directory, limits), limits_(limits) {}

  Model ReadModelProto(onnx::ModelProto& proto) {
    if (proto.has_ir_version()) CheckIrVersion(proto.ir_version());
    Model model{.producer = proto.producer_name(),
                .opsets = ReadOpsets(proto.opset_import()),
                .graph = ReadGraph(*proto.mutable_graph())};
    // IR version 3 introduced opsets; the earlier operator definitions are opset 1.
    if (proto.ir_version() == 1 || proto.ir_version() == 2) {
      for (const char* domain : {"", "ai.onnx.ml"}) model.opsets.try_emplace(domain, 1);
    }
    if (!proto.producer_version().empty()) model.producer += " " + proto.producer_version();
    for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
    for (onnx::FunctionProto& function : *proto.mutable_functions())
      model.functions.push_back(ReadFunction(function));
    return model;
  }

 private:
  OnnxGraph ReadGraph(onnx::GraphProto& proto) {
    OnnxGraph graph{.name = proto.name(),
                    .nodes = ReadNodes(*proto.mutable_node()),
                    .inputs = ReadVariables(proto.input()),
                    .outputs = ReadVariables(proto.output()),
                    .value_infos = ReadVariables(proto.value_info())};
    for (auto& tensor : *proto.mutable_initializer())
      graph.initializers.push_back(tensor_reader_.ReadTensor(tensor));
    for (auto& tensor : *proto.mutable_sparse_initializer())
      graph.initializers.push_back(tensor_reader_.ReadTensor(tensor));
    return graph;
  }

  OnnxFunction ReadFunction(onnx::FunctionProto& proto) {
    OnnxFunction function{.domain = NormalizeDomain(proto.domain()),
                          .body = {.name = proto.name(), .nodes = ReadNodes(*proto.mutable_node())},
                          .opsets = ReadOpsets(proto.opset_import())};
    for (const std::string& name : proto.input()) function.body.inputs.push_back({name});
    for (const std::string& name : proto.output()) function.body.outputs.push_back({name});
    proto.clear_node();
    const UnknownFieldReader unknown_fields(proto);
    function.overload = unknown_fields.GetString(UnknownFieldReader::kFunctionOverload);
    for (Attribute& attribute :
         unknown_fields.GetMessages<Attribute>(UnknownFieldReader::kFunctionDefaults)) {
      function.defaults.push_back(ReadAttribute(attribute));
    }
    return function;
  }

  std::vector<OnnxNode> ReadNodes(protobuf::RepeatedPtrField<onnx::NodeProto>& protos) {
    limits_.Check(&Limits::nodes, node_count_ += protos.size());
    std::vector<OnnxNode> nodes;
    nodes.reserve(protos.size());
    for (onnx::NodeProto& proto : protos) nodes.push_back(ReadNode(proto));
    return nodes;
  }

  OnnxNode ReadNode(onnx::NodeProto& proto) {
    OnnxNode node{.name = proto.name(),
                  .op = proto.op_type(),
                  .domain = NormalizeDomain(proto.domain()),
                  .inputs = MoveStrings(proto.mutable_input()),
                  .outputs = MoveStrings(proto.mutable_output()),
                  .source = ExtractSourceLocation(proto.doc_string())};
    for (Attribute& attribute : *proto.mutable_attribute())
      node.attributes.push_back(ReadAttribute(attribute));
    // Clear the fields that are already read, so that UnknownFieldReader does not serialise them.
    proto.clear_attribute();
    proto.clear_name();
    proto.clear_op_type();
    proto.clear_domain();
    proto.clear_input();
    proto.clear_output();
    proto.clear_doc_string();
    const UnknownFieldReader unknown_fields(proto);
    node.overload = unknown_fields.GetString(UnknownFieldReader::kNodeOverload);
    for (const auto& entry : unknown_fields.GetMessages<onnx::StringStringEntryProto>(
             UnknownFieldReader::kNodeMetadata)) {
      if (entry.key() == "pkg.torch.onnx.stack_trace")
        node.source = ExtractSourceLocation(entry.value());
    }
    return node;
  }

  OnnxAttribute ReadAttribute(Attribute& proto) {
    const Attribute::AttributeType type = GetAttributeType(proto);
    OnnxAttribute attribute{.name = proto.name(),
                            .kind = ToAttributeKind(type),
                            .ints = {proto.ints().begin(), proto.ints().end()},
                            .floats = {proto.floats().begin(), proto.floats().end()},
                            .strings = MoveStrings(proto.mutable_strings()),
                            .ref_attr_name = proto.ref_attr_name()};
    if (type == Attribute::INT) attribute.ints = {proto.i()};
    if (type == Attribute::FLOAT) attribute.floats = {proto.f()};
    if (type == Attribute::STRING) attribute.strings = {proto.s()};
    if (proto.has_t()) attribute.tensors.push_back(tensor_reader_.ReadTensor(*proto.mutable_t()));
    if (proto.has_sparse_tensor())
      attribute.tensors.push_back(tensor_reader_.ReadTensor(*proto.mutable_sparse_tensor()));
    for (auto& tensor : *proto.mutable_tensors())
      attribute.tensors.push_back(tensor_reader_.ReadTensor(tensor));
    for (auto& tensor : *proto.mutable_sparse_tensors())
      attribute.tensors.push_back(tensor_reader_.ReadTensor(tensor));
    if (proto.has_g())
      attribute.graphs.push_back(std::make_shared<OnnxGraph>(ReadGraph(*proto.mutable_g())));
    for (auto& graph : *proto.mutable_graphs())
      attribute.graphs.push_back(std::make_shared<OnnxGraph>(ReadGraph(graph)));
    if (proto.has_tp()) attribute.types.push_back(ReadType(proto.tp()));
    for (const auto& item : proto.type_protos()) attribute.types.push_back(ReadType(item));
    return attribute;
  }

  TensorProtoReader tensor_reader_;
  Limits limits_;
  int64_t node_count_ = 0;
};

std::optional<Model> ParseModelStream(protobuf::io::ZeroCopyInputStream& stream,
                                      const std::optional<Path>& directory, const Limits& limits) {
  protobuf::Arena arena;
  onnx::ModelProto& proto = *onnx::ModelProto::default_instance().New(&arena);
  if (!proto.ParseFromZeroCopyStream(&stream) || !proto.has_graph()) return std::nullopt;
  return OnnxReader(directory, limits).ReadModelProto(proto);
}

}  // namespace

void CheckIrVersion(int64_t version) {
  constexpr int64_t kMaxIrVersion = 14;
  if (version >= 1 && version <= kMaxIrVersion) return;
  throw MakeError(ErrorCode::kUnsupported, "unknown ir_version {}: expected 1 to {}", version,
                  kMaxIrVersion)
      .AddFix({"export the model with a supported ir_version"})
      .AddFix({"use a newer onnx-import"});
}

std::optional<Model> ReadOnnxFile(const InputFile& file, const Limits& limits) {
  // Streamed, so that the file's bytes and the weights copied from them are not both in memory.
  constexpr int kBlockBytes = 1 << 16;
  protobuf::io::FileInputStream stream(file.descriptor(), kBlockBytes);
  return ParseModelStream(stream, file.path().parent_path(), limits);
}

std::optional<Model> ReadOnnxBytes(std::string_view bytes, const std::optional<Path>& directory,
                                   const Limits& limits) {
  protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  return ParseModelStream(stream, directory, limits);
}

}  // namespace oi
