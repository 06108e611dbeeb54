// Tensors that own their elements: constants, sample data, and the results of Model::Run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "onnx_import/buffer.h"
#include "onnx_import/result.h"

namespace onnx_import {

using Shape = std::vector<int64_t>;

// "[2,3]"
ONNX_IMPORT_EXPORT std::string ToString(const Shape& shape);

// Immutable, and cheap to copy.
class ONNX_IMPORT_EXPORT Tensor {
 public:
  // Copies `elements`, including the characters of strings.
  static Result<Tensor> Copy(Input elements, Shape shape, std::string name = "");

  // Reads a TensorProto (.pb), a NumPy array (.npy) or nested JSON arrays, detected by content.
  static Result<Tensor> Read(const std::filesystem::path& path);
  // Like Read, but also accepts a SequenceProto of tensors.
  static Result<std::vector<Tensor>> ReadSequence(const std::filesystem::path& path);

  const std::string& name() const;
  const Shape& shape() const;
  ElementType type() const { return elements().type; }
  Input elements() const;

  // The elements, or an empty span if type() does not match T.
  template <typename T>
  std::span<const T> span() const {
    if (type() != ElementTypeOf<T>()) return {};
    return {static_cast<const T*>(elements().data), elements().size};
  }

  // The elements [index * size, (index + 1) * size), which must be in bounds.
  Input GetRow(size_t index, size_t size) const;

  // Converts a string to its Vespa hash.
  std::vector<double> ToDoubles() const;

  // Formats nested JSON arrays, with the shortest digits that round-trip for each number.
  std::string ToString() const;

 private:
  friend struct StateAccess;
  struct State;
  explicit Tensor(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

// Keyed by input name.
using Tensors = std::map<std::string, Tensor>;

// Writes `output_K.pb` files in ONNX's test layout, and removes stale ones from an earlier call.
// Replacing a file that it did not write requires `force`.
ONNX_IMPORT_EXPORT Status WriteOutputs(std::span<const Tensor> outputs,
                                       const std::filesystem::path& directory, bool force = false);

}  // namespace onnx_import
