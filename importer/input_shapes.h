// Resolves the type and shape of each input from the model, the options and the sample data.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "importer/importer.h"

namespace oi {

struct InputAxis {
  enum class Kind : uint8_t { kStatic, kBatch, kBounded };

  Kind kind = Kind::kStatic;
  std::string name;
};

struct ResolvedInput {
  Port port;  // A batch axis has the size 1, and a bounded axis its upper bound.
  std::vector<InputAxis> axes;
};

// An unnamed symbolic dimension is called "batch" on axis 0, and "INPUT:AXIS" elsewhere.
std::string GetDynamicDimensionName(const std::string& input, const std::string& declared_name,
                                    size_t axis);

class InputShapeResolver {
 public:
  // Throws if `options` names an input or a dimension that `model` does not have.
  InputShapeResolver(const Model& model, const ImportOptions& options);

  ResolvedInput ResolveInput(const OnnxValueInfo& input);

  // Throws if the type or shape of `constant` differs from the declaration of `input`.
  void CheckConstant(const OnnxValueInfo& input, const OnnxTensor& constant) const;

  // Returns the fix that sets the size of the batch axes.
  Fix MakeBatchFix() const;

 private:
  // If the name of `axis` is an expression of other dimensions, resolves it from those. Returns its
  // size, or for a bounded axis its upper bound.
  std::optional<int64_t> DeriveSize(InputAxis& axis) const;

  Error MakeUnknownDimensionError(const OnnxValueInfo& input,
                                  const std::vector<OnnxType::Dimension>& dimensions, size_t axis);

  const ImportOptions& options_;
  std::set<std::string> batch_names_;  // The symbolic dimensions on axis 0 of any input.
  std::set<std::string> dimension_names_;
  std::map<std::string, int64_t> known_sizes_;  // From the options, including shapes and samples.

  // Maps a symbolic dimension name to its diagnostic, so that inputs that share the dimension
  // report it once.
  std::map<std::string, Error> error_by_dimension_;
};

}  // namespace oi
