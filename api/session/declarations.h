// The inputs and outputs of a Session, and the validation of a call against them.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "importer/importer.h"
#include "onnx_import/session.h"

namespace onnx_import {

struct InputDeclarations {
  // The sizes that the options fix are static here.
  std::vector<TensorInfo> inputs;
  // By input and axis: the name under which the import options refer to a dynamic axis, or "".
  std::vector<std::vector<std::string>> dimensions;
  std::map<std::string, int64_t> max_dims;
};

InputDeclarations DeclareInputs(const oi::Model& model, const oi::ImportOptions& options);

// `ports` are the outputs of an import at any shape, or empty if none has succeeded.
std::vector<TensorInfo> DeclareOutputs(const oi::Model& model, const oi::ImportOptions& options,
                                       std::span<const Port> ports);

// Returns the shape of one of the `document_count` documents in `tensor`.
inline std::span<const int64_t> GetDocumentShape(const TensorView& tensor, size_t document,
                                                 size_t document_count) {
  if (!tensor.has_document_shapes) return tensor.shape;
  const size_t rank = tensor.shape.size() / document_count;
  return tensor.shape.subspan(document * rank, rank);
}

// Throws unless `inputs` have the declared types and shapes, and the element counts of their
// shapes. `document_count` is that of Session::Score, or nullopt for Session::Run.
void ValidateInputs(const InputDeclarations& declarations, std::span<const TensorView> inputs,
                    std::optional<size_t> document_count);

}  // namespace onnx_import
