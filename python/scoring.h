#pragma once

#include <optional>
#include <vector>

#include "arrays.h"
#include "onnx_import/session.h"

namespace onnx_import::python {

template <typename Work>
auto WithoutGil(Work work) {
  const nb::gil_scoped_release released;
  return work();
}

// Converts a mapping from input names to arrays.
Tensors ToTensors(nb::handle arrays);

// A model that Python threads can score concurrently.
class SharedModel {
 public:
  explicit SharedModel(Model model);

  const Model& model() const { return model_; }

  // Maps a dict of input arrays to a dict of output arrays, both keyed by name.
  nb::dict Score(nb::handle inputs) const;

 private:
  struct Call;

  // Returns the document count, or nullopt unless the arrays have one query and are usable in
  // place.
  std::optional<size_t> BindInputs(nb::handle inputs, Call& call) const;
  nb::dict ScoreInPlace(size_t documents, Call& call) const;

  // The general path, which copies the arrays and reports input errors.
  nb::dict ScoreCopies(nb::handle inputs) const;

  // Whether an input with dynamic axes is a list of arrays, one for each document.
  bool HasRaggedInput(nb::handle inputs) const;
  nb::dict ScoreRagged(nb::handle inputs) const;

  Model model_;
  std::vector<nb::str> input_names_;
  std::vector<nb::str> output_names_;
  bool can_score_in_place_ = true;
};

class SharedSession {
 public:
  explicit SharedSession(Session session);

  const Session& session() const { return session_; }

  // Maps a dict of input arrays to the list of all outputs.
  nb::list Run(nb::handle inputs) const;

 private:
  // Returns nullopt unless the arrays are usable in place.
  std::optional<std::vector<Tensor>> RunInPlace(nb::handle inputs) const;

  Session session_;
  std::vector<nb::str> input_names_;
};

}  // namespace onnx_import::python
