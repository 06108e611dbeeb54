// Runs a model on inputs of any valid shape, with no settings.
//
//   Result<Session> session = Session::Load("embedder.onnx");
//   if (!session) return Log(session.error().what());
//   Result<std::vector<Tensor>> outputs = session->Run({{"input_ids", ids}});  // On any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "onnx_import/model_file.h"

namespace onnx_import {

// An input or output, as the model declares it.
struct TensorInfo {
  static constexpr int64_t kDynamic = -1;

  std::string name;
  ElementType type = ElementType::kFloat;
  std::optional<Shape> shape;          // Empty if the rank is unknown. A size may be kDynamic.
  std::vector<std::string> dim_names;  // The symbolic name of each axis, or "".
  bool per_query = false;              // Whether this input is bound to `query(...)`.

  // For an output that the model makes a map: the key of each column, and the type of the keys.
  std::vector<std::string> labels;
  ElementType label_type = ElementType::kString;
};

// A tensor in the caller's memory.
struct TensorView {
  Input elements;
  std::span<const int64_t> shape;
  // Only in Session::Score: whether `shape` is the concatenation of one shape for each document.
  bool has_document_shapes = false;
};

// Provides the memory for the outputs of one call.
class ONNX_IMPORT_EXPORT OutputAllocator {
 public:
  virtual ~OutputAllocator() = default;

  // Returns aligned memory for the `tensor.elements.size` elements of an output, which must not
  // overlap an input. `tensor.elements.data` is null. If the session retries with another plan, a
  // second call for the output supersedes the first. An Error that it throws fails the call.
  virtual void* Allocate(size_t output_index, const TensorView& tensor) = 0;

  // Called after all outputs are written. The characters of a string output, and the shapes passed
  // to Allocate, are valid until it returns.
  virtual void Finish() {}
};

struct SessionStatistics {
  size_t compile_count = 0;  // Including the attempts that failed.
  size_t cached_plan_count = 0;
};

// Thread-safe, and cheap to copy. It compiles a plan when it first sees a shape that no cached plan
// accepts. The number of plans is bounded, and they share their packed weights.
class ONNX_IMPORT_EXPORT Session {
 public:
  // Fails if the model cannot be imported at any shape. A size in `options.dims` is the only valid
  // size of its dimension, and one in `options.max_dims` is the largest.
  static Result<Session> Create(const ModelFile& file, const Options& options = {});
  static Result<Session> Load(const std::filesystem::path& path, const Options& options = {});

  std::span<const TensorInfo> inputs() const;
  std::span<const TensorInfo> outputs() const;

  // Returns the outputs that ONNX defines for `inputs` as one batch. Converts element types as
  // Model::PrepareBatch does.
  Result<std::vector<Tensor>> Run(const Tensors& inputs) const;

  // The same without conversions. `inputs` has the order and the element types of inputs().
  Result<std::vector<Tensor>> Run(std::span<const TensorView> inputs) const;
  Status Run(std::span<const TensorView> inputs, OutputAllocator& allocator) const;

  // Scores documents of different lengths in one call. Each gets the outputs that Run would return
  // for it alone, so every shape is that of a batch of one document, such as [1,tokens].
  //
  // A `per_query` input contains one tensor, which is processed once. Every other input and every
  // output contains the elements of `document_count` tensors, concatenated without padding.
  Status Score(size_t document_count, std::span<const TensorView> inputs,
               OutputAllocator& allocator) const;

  // Takes no lock.
  SessionStatistics GetStatistics() const;

 private:
  friend struct StateAccess;
  struct State;
  explicit Session(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace onnx_import
