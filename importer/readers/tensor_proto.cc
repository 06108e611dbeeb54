#include "importer/readers/tensor_proto.h"

#include <google/protobuf/io/coded_stream.h>

#include <cstring>
#include <utility>

#include "absl/strings/numbers.h"
#include "base/error.h"
#include "base/strings.h"
#include "importer/readers/raw_tensor.h"
#include "importer/tensor_file.h"

namespace oi {
namespace {

// Concatenates the low `width` bytes of each of `numbers`.
template <typename Numbers>
std::string ConcatLowBytes(const Numbers& numbers,
                           size_t width = sizeof(typename Numbers::value_type)) {
  std::string bytes(numbers.size() * width, 0);
  for (int i = 0; i < numbers.size(); ++i) std::memcpy(&bytes[i * width], &numbers[i], width);
  return bytes;
}

// Converts the typed data field (float_data, int32_data, ...) to the encoding of raw_data.
std::string EncodeTypedData(const onnx::TensorProto& proto) {
  using Proto = onnx::TensorProto;
  switch (proto.data_type()) {
    case Proto::FLOAT:
      return ConcatLowBytes(proto.float_data());
    case Proto::DOUBLE:
      return ConcatLowBytes(proto.double_data());
    case Proto::INT64:
      return ConcatLowBytes(proto.int64_data());
    case Proto::UINT64:
      return ConcatLowBytes(proto.uint64_data());
    case Proto::UINT32:
      return ConcatLowBytes(proto.uint64_data(), 4);
    case Proto::INT32:
      return ConcatLowBytes(proto.int32_data());
    case Proto::INT16:
    case Proto::UINT16:
    case Proto::FLOAT16:
    case Proto::BFLOAT16:
      return ConcatLowBytes(proto.int32_data(), 2);
    // int32_data stores other sub-byte types bit-packed, but 6-bit types as one element an entry.
    case static_cast<int>(ElementType::kFloat6E2M3):
    case static_cast<int>(ElementType::kFloat6E3M2):
      return PackBits(ConcatLowBytes(proto.int32_data(), 1), 6);
    default:
      return ConcatLowBytes(proto.int32_data(), 1);
  }
}

template <typename Proto>
Shape GetProtoShape(const Proto& proto) {
  return {proto.dims().begin(), proto.dims().end()};
}

int64_t ParseByteCount(const onnx::StringStringEntryProto& entry) {
  int64_t count = 0;
  if (!absl::SimpleAtoi(entry.value(), &count) || count < 0) {
    ThrowInvalidInput("invalid {} {}: expected a non-negative byte count", entry.key(),
                      Quoted(entry.value()));
  }
  return count;
}

}  // namespace

std::string TensorProtoReader::ReadExternalData(const onnx::TensorProto& proto) {
  std::string location;
  int64_t offset = 0;
  int64_t length = 0;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = ParseByteCount(entry);
    if (entry.key() == "length") length = ParseByteCount(entry);
  }
  if (!directory_) {
    ThrowInvalidInput(
        "cannot resolve the location {} without a directory; load the model from its path",
        Quoted(location));
  }

  const InputFile file(ResolveInsideDirectory(*directory_, location), limits_);
  const int64_t size = file.size();
  // As in other ONNX readers, a length of 0 means unspecified.
  if (length == 0)
    length = ComputeRawSize(ElementTypeFromOnnx(proto.data_type()), GetProtoShape(proto));
  if (offset > size || length > size - offset) {
    ThrowInvalidInput(
        "{}: cannot read {} bytes at offset {} of a {}-byte file; it may be truncated",
        Printable(file.path().native()), length, offset, size);
  }
  limits_.Check(&Limits::file_bytes, external_bytes_ += length);
  return file.Read(offset, length);
}

OnnxTensor TensorProtoReader::ReadTensor(onnx::TensorProto& proto) {
  std::string bytes;
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    try {
      bytes = ReadExternalData(proto);
    } catch (const Error& error) {
      throw error.AddContext({ContextKind::kTensor, proto.name(),
                              "the external data of tensor " + Quoted(proto.name())});
    }
  } else {
    bytes =
        proto.raw_data().empty() ? EncodeTypedData(proto) : std::move(*proto.mutable_raw_data());
  }
  return MakeTensor(proto.name(), proto.data_type(), GetProtoShape(proto), std::move(bytes),
                    {proto.string_data().begin(), proto.string_data().end()}, limits_);
}

OnnxTensor TensorProtoReader::ReadTensor(onnx::SparseTensorProto& proto) {
  const Shape shape = GetProtoShape(proto);
  limits_.Check(&Limits::computed_cells, densified_cells_ += CountCells(shape));
  return Densify(ReadTensor(*proto.mutable_values()), ReadTensor(*proto.mutable_indices()), shape,
                 limits_);
}

// Both messages have a name, an element kind and their tensors as fields 1 to 3. Field 3 of a
// TensorProto is the segment, which only a tensor that has data, in later fields, can have.
std::vector<OnnxTensor> ParseTensorContainer(std::string_view bytes, const Limits& limits) {
  constexpr uint32_t kNameTag = 1 << 3 | 2;
  constexpr uint32_t kKindTag = 2 << 3;
  constexpr uint32_t kTensorTag = 3 << 3 | 2;
  if (!std::in_range<int>(bytes.size())) return {};
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  std::string name;
  std::vector<std::string> items;
  while (const uint32_t tag = stream.ReadTag()) {
    int value = 0;
    if (tag != kNameTag && tag != kKindTag && tag != kTensorTag) return {};
    if (!stream.ReadVarintSizeAsInt(&value)) return {};
    if (tag == kKindTag) continue;
    if (!stream.ReadString(tag == kNameTag ? &name : &items.emplace_back(), value)) return {};
  }
  std::vector<OnnxTensor> tensors;
  for (const std::string& item : items)
    tensors.emplace_back(ParseTensorProto(item, limits)).name = name;
  return tensors;
}

OnnxTensor ParseTensorProto(std::string_view bytes, const Limits& limits) {
  onnx::TensorProto proto;
  if (!std::in_range<int>(bytes.size()) ||
      !proto.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      !proto.has_data_type()) {
    ThrowInvalidInput(
        "not a tensor file: expected nested JSON arrays, NumPy's .npy, or a serialised "
        "TensorProto");
  }
  OnnxTensor tensor = TensorProtoReader(std::nullopt, limits).ReadTensor(proto);
  if (!tensor.error_message.empty()) ThrowUnsupported("{}", tensor.error_message);
  return tensor;
}

std::string SerializeTensorProto(const OnnxTensor& tensor) {
  onnx::TensorProto proto;
  proto.set_name(tensor.name);
  proto.set_data_type(static_cast<int>(tensor.element));
  for (const int64_t size : tensor.cells.shape()) proto.add_dims(size);
  for (const std::string& text : tensor.strings) proto.add_string_data(text);
  if (tensor.element != ElementType::kString) proto.set_raw_data(EncodeRawBytes(tensor));
  if (!std::in_range<int>(proto.ByteSizeLong())) {
    ThrowUnsupported("the tensor has {} bytes, which exceeds the TensorProto maximum of 2 GB",
                     proto.ByteSizeLong());
  }
  return proto.SerializeAsString();
}

}  // namespace oi
