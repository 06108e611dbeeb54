// Reads and writes a serialised TensorProto, such as input_K.pb and output_K.pb in ONNX test cases.
#pragma once

#include <string>
#include <string_view>

#include "base/limits.h"
#include "operations/model.h"

namespace oi {

OnnxTensor ParseTensorProto(std::string_view bytes, const Limits& limits = {});

// Returns the tensors of a SequenceProto or an OptionalProto, or none if `bytes` is anything else.
std::vector<OnnxTensor> ParseTensorContainer(std::string_view bytes, const Limits& limits = {});

std::string SerializeTensorProto(const OnnxTensor& tensor);

// Returns OnnxTensor::wide_integers for the elements in `bytes`.
std::vector<uint64_t> CopyWideIntegers(ElementType type, std::string_view bytes);

}  // namespace oi
