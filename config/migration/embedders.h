// Finds the embedders in services.xml that run an ONNX model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/migration/text_edit.h"

namespace oi::migration {

struct Embedder {
  std::string id;
  std::string type;  // `hugging-face-embedder`
  schema::SourceRange range;
  std::string model_file;  // Relative to the package. Empty for a URL or a model id.

  // Why the bundle cannot run it, whatever the model contains, or empty.
  std::string blocker;
  // Nests the bundle's runtime provider in the component. Empty if the component has it.
  std::optional<TextEdit> edit;
};

// Throws an Error with the file and the line if `services` is not well-formed UTF-8 XML.
std::vector<Embedder> FindEmbedders(const schema::SourceRange& services);

}  // namespace oi::migration
