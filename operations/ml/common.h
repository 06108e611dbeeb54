// Shared by the ai.onnx.ml operators: list attributes, feature matrices and post transforms.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "operations/lowering.h"

namespace oi::ops {

// The values of a list attribute. A string is stored as its hash.
struct ListAttribute {
  ElementType type = ElementType::kFloat;
  std::vector<double> cells;

  int64_t size() const { return std::ssize(cells); }
  Value ToValue(Context& context) const {
    return Value::FromNumbers(context, type, {size()}, cells);
  }
};

// The alternative attributes that can provide one list, by type. An empty name is not looked up.
struct ListAttributeNames {
  std::string_view floats;
  std::string_view ints;
  std::string_view strings;
  std::string_view tensor;
};

// Reads the attribute among `names` that is not empty. Throws if there is more than one.
ListAttribute ReadList(Node& node, const ListAttributeNames& names);

// Like ReadList, but also throws if the list is empty.
ListAttribute ReadRequiredList(Node& node, const ListAttributeNames& names);

// Throws unless `size`, the length of `attribute`, equals `expected`.
void ExpectAttributeLength(std::string_view attribute, int64_t size, int64_t expected);

// Reads the float list attribute `name` as a constant of `shape`.
Value ReadFloatTensor(Node& node, std::string_view name, const Shape& shape);

// These return `x` with shape [rows, features]. A vector becomes one row.
Value ReshapeToMatrix(const Value& x);
Value ConvertToFloatMatrix(const Value& x);

// The values match TreeEnsemble's post_transform attribute.
enum class PostTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };
PostTransform ReadPostTransform(Node& node);
Value ApplyPostTransform(const Value& scores, PostTransform transform);

// Computes both output columns of a binary classifier from the `score` of the second class. The
// first column is 1 - score for a probability, and -score for a margin. PROBIT implies a
// probability.
Value ComputeBinaryScores(const Value& score, PostTransform transform, bool is_probability = false);

// Returns the label of each row. `index` is the class index, of shape [rows, 1].
Value LookupLabel(const ListAttribute& labels, const Value& index);

}  // namespace oi::ops
