#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/files.h"
#include "onnx/onnx_pb.h"
#include "operations/model.h"

namespace oi {

// Converts the tensors of one file to OnnxTensors, moving their data out of the messages.
class TensorProtoReader {
 public:
  // External data must be inside `directory`.
  TensorProtoReader(std::optional<Path> directory, const Limits& limits)
      : directory_(std::move(directory)), limits_(limits) {}

  OnnxTensor ReadTensor(onnx::TensorProto& proto);
  OnnxTensor ReadTensor(onnx::SparseTensorProto& proto);

 private:
  std::string ReadExternalData(const onnx::TensorProto& proto);

  std::optional<Path> directory_;
  Limits limits_;
  // Limited in total, since many tensors can refer to the same external bytes, and a sparse tensor
  // can be far larger than its file.
  int64_t external_bytes_ = 0;
  int64_t densified_cells_ = 0;
};

}  // namespace oi
