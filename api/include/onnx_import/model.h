// Loads a model, emits it for Vespa, and scores documents with it.
//
//   Result<Model> model = Model::Load("ranker.onnx", {.bindings = {{"query", "query(q)"}}});
//   if (!model) return Log(model.error().what());
//   Result<Scorer> scorer = model->NewScorer();                    // Once per thread.
//   Status status = scorer->SetQuery({query});                     // Once per query.
//   if (status) status = scorer->Score(100, {documents}, {scores});
#pragma once

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnx_import/options.h"
#include "onnx_import/result.h"
#include "onnx_import/scorer.h"
#include "onnx_import/tensor.h"

namespace onnx_import {

// A model input or output. `shape` and `size` are for one document.
struct ONNX_IMPORT_EXPORT Port {
  std::string name;
  ElementType type = ElementType::kFloat;
  Shape shape;
  size_t size = 0;         // The element count of `shape`.
  bool batched = false;    // Whether axis 0 is a batch axis that has its default size of 1.
  bool per_query = false;  // Whether this input is passed to Scorer::SetQuery.
  std::vector<std::string> features;  // An input's rank features: one, or one for each cell.
  std::vector<std::string> labels;    // The column names of an output that the model makes a map.
  // The inclusive bounds of an input's element type, narrowed by the run-time checks to, say, the
  // rows of an embedding table. A value within them may still fail a check on a derived value.
  std::pair<double, double> checked_range = {-HUGE_VAL, HUGE_VAL};
  // The axes whose size depends on Options::max_dims. `shape` has their upper bounds.
  std::vector<size_t> dynamic_axes;

  // The shape for `document_count` documents. They are stacked along axis 0 if its size is 1, and
  // otherwise along a new leading axis.
  Shape GetBatchShape(size_t document_count) const;
  // The inverse of GetBatchShape. Returns nullopt if `batch_shape` does not match `shape`. A
  // dynamic axis matches any size.
  std::optional<size_t> CountDocuments(std::span<const int64_t> batch_shape) const;

  // Returns the size of each dynamic axis in a `batch_shape` that CountDocuments accepts.
  Shape GetAxisSizes(std::span<const int64_t> batch_shape) const;
  // Returns this port with `axis_sizes` in place of the upper bounds.
  Port WithAxisSizes(std::span<const int64_t> axis_sizes) const;
};

// Inputs with the element types and shapes that a Scorer requires.
struct Batch {
  size_t document_count = 0;
  // In the order of Model::inputs(), with one row per document. A `per_query` input may instead
  // have a single row.
  std::vector<Tensor> inputs;
};

// For each input name, tensors whose documents are scored in order.
using RaggedTensors = std::map<std::string, std::vector<Tensor>>;

enum class Format : uint8_t {
  kExpr,     // A human-readable listing of inputs, constants and functions.
  kJson,     // A manifest, which can be loaded again.
  kProfile,  // A rank profile to inherit from.
  kModel,    // A `.model` file, for stateless evaluation.
  kDot,      // A Graphviz graph.
  kIr,       // A human-readable dump of the optimised IR. Its syntax may change.
};

struct WriteOptions {
  std::string schema = {};  // The schema that contains the rank profile.
  // Replaces files that onnx-import did not write, that were edited, or that belong to another
  // model. Also accepts a model that is too slow for a global phase of the package.
  bool force = false;
  bool binary_constants = false;  // Writes every constant as .tbf.
  bool reset_settings = false;    // Ignores the settings that the package records for the model.
  std::string inherits = {};      // The rank profile that the generated one inherits.
};

struct WriteResult {
  std::vector<std::filesystem::path> files;
  std::string summary;  // One line about the written and removed files, and their size.
  std::string usage;    // For a rank profile: the required schema fields, and usage instructions.
};

// Immutable, cheap to copy, and thread-safe. It does not access its file after loading.
class ONNX_IMPORT_EXPORT Model {
 public:
  // Loads an .onnx or .ort file, or an emitted manifest.json. Detects the format by content.
  static Result<Model> Load(const std::filesystem::path& path, const Options& options = {});

  // Loads from memory. For a model with external data, use ModelFile::FromBytes.
  static Result<Model> FromBytes(std::string_view bytes, const Options& options = {});

  const std::string& name() const;
  std::span<const Port> inputs() const;
  std::span<const Port> outputs() const;

  // The inputs whose values determine a shape, and were taken from Options::samples. They are not
  // in inputs(). A model that has any cannot be emitted.
  std::span<const std::string> specialized_inputs() const;

  // Whether the model needs the characters of a string, or all bits of a 64-bit constant. Only the
  // engine has those, so such a model cannot be emitted.
  bool is_engine_only() const;

  // The first call packs the weights, which all of the model's scorers share.
  Result<Scorer> NewScorer() const;

  // Returns an idle scorer from the model's pool, or else a new one, without a query. It returns to
  // the pool when it is destroyed. Takes no lock if a scorer is idle.
  Result<BorrowedScorer> BorrowScorer() const;

  // Validates `inputs` against inputs(), and converts their element types. Rounding a
  // floating-point value is the only permitted change. If a port has one row, each row of its
  // tensor is a document. With `single_query`, a `per_query` input uses only its first row.
  Result<Batch> PrepareBatch(const Tensors& inputs, bool single_query = false) const;

  // Calls PrepareBatch, and scores with a borrowed Scorer. The outputs have one row per document.
  // With `single_query`, the rows of a `per_query` input must be equal.
  Result<std::vector<Tensor>> Run(const Tensors& inputs, bool single_query = false) const;

  // Like Run, for one query and documents of different lengths. A tensor is a batch of documents,
  // or one row of a batch. An output with dynamic axes has one such row for each document, and any
  // other has a single tensor for all documents.
  Result<std::vector<std::vector<Tensor>>> RunRagged(const RaggedTensors& inputs) const;

  // Returns the text for kExpr, kDot or kIr, or for kJson the manifest without its constants.
  Result<std::string> Emit(Format format) const;

  // Writes atomically. `path` is a file for kExpr, kDot and kIr, a directory for kJson, and an
  // application package for kProfile and kModel. Settings that the package records from an earlier
  // import of this model apply, unless the model was loaded with others.
  Result<WriteResult> Write(Format format, const std::filesystem::path& path,
                            const WriteOptions& options = {}) const;

  // Fails if no application package can contain the model.
  Status CheckDeployable() const;

  // Emits the ranking expressions and parses them into a new model, which scores as they do.
  Result<Model> Reparse() const;

 private:
  friend struct StateAccess;
  struct State;
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace onnx_import
