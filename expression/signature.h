// The inputs, outputs, run-time assertions and provenance of a program. Program and
// ExpressionModule share these types.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "tensor/element_type.h"
#include "tensor/shape.h"
#include "tensor/tensor_type.h"

namespace oi {

class InputTransform;

// An input or output of the model for one document, with the caller's element type and shape.
struct Port {
  std::string name;
  ElementType element = ElementType::kFloat;
  Shape shape;
  bool batched = false;  // Whether axis 0 is a batch axis, left at its default size of 1.

  // Empty if the shape is static. Otherwise each axis has kStaticSize, or the index of the port, in
  // the same list, that contains its size. `shape` then has the upper bound of that size, and the
  // elements beyond the size are padding, which may have any value.
  static constexpr int kStaticSize = -1;
  Axes size_ports;
  bool is_size = false;  // Whether it is such a port: an int64 scalar that the model does not have.

  // Set for a derived input, which has no buffer. It follows all other inputs, and is named after
  // the model's value that it contains.
  std::shared_ptr<const InputTransform> transform;

  bool is_internal() const { return is_size || transform != nullptr; }
};

// The rank features from which a rank profile reads an input.
struct Binding {
  // `attribute(title)`, `query(q)`, `bm25(body)`, or a function name. Empty if `columns` is set.
  std::string feature;
  // The feature's type, if it differs from the input's. It has the same cells in row-major order.
  std::optional<TensorType> type;
  // A scalar feature for each cell.
  std::vector<std::string> columns;
  // Whether the application shows that the features depend only on the query, whatever their names.
  bool reads_only_query = false;

  // Whether every bound feature has the same value for all documents of a query.
  bool IsPerQuery() const;
};

// The ONNX node from which a part of a program was lowered. All strings come from the model, and
// must be escaped before they are printed.
struct Origin {
  std::string name;
  std::string op;
  std::string domain;
  int64_t version = 0;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  // The name and a short summary of each attribute.
  std::vector<std::pair<std::string, std::string>> attributes;
  std::string source;  // `model.py:41`, or empty.
};

// Formats `origin`, escaped for printing: `node "/head/Gather" (Gather-13, model.py:41)`.
std::string ToString(const Origin& origin);

// Returns the context of an error in `origin`. A node without a name has that of its first output.
ErrorContext MakeNodeContext(const Origin& origin);

// Asserts that each cell of a value is in [low, high]. It represents a run-time error of the model,
// which a ranking expression cannot raise.
struct RangeAssertion {
  double low = 0;
  double high = 0;
  std::string message;  // The error message on violation: "an index is out of range".

  std::optional<double> FindFirstViolation(std::span<const double> values) const;

  // Formats the error message for the violating `value`, escaped for printing.
  std::string FormatViolation(double value) const;

  bool operator==(const RangeAssertion&) const = default;
};

}  // namespace oi
