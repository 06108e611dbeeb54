// Expressions that convert a rank feature of the application to the layout of a model input.
#pragma once

#include <string>

#include "config/application/shape_matching.h"
#include "config/schema/feature_type.h"

namespace oi {

struct FeatureAdapter {
  std::string expression;
  TensorType type;  // A mapped dimension has the size of the input's axis.
  // An expression that has a type error unless the source feature has the expected dimensions.
  std::string type_check;
};

// A rank feature with its declared type.
struct TypedFeature {
  std::string name;
  schema::FeatureType type;
};

// Converts each bit of a dense int8 tensor to a cell that is 0 or 1.
FeatureAdapter MakeUnpackAdapter(const TypedFeature& source);

// Copies a function that the generated profile neither defines nor inherits. Vespa types it as a
// scalar in that profile, and with its own type in those that define it. Both must be accepted.
FeatureAdapter MakeForwardingAdapter(const std::string& function, const TensorType& type);

// Returns an expression that has only the mapped dimension of `source`, and is 1 for each label.
TypedFeature MakeMaskExpression(const TypedFeature& source);

// Reads a tensor with a mapped dimension as an input of the shape `match.shape`. If `keeps_mapped`
// is false, the result is dense: label i is index i, and a missing label is 0.
FeatureAdapter MakeMappedAdapter(const TypedFeature& source, const ShapeMatch& match,
                                 bool keeps_mapped);

}  // namespace oi
