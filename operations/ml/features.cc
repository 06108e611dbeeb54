// Feature preprocessing and label mapping for classical models.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "base/strings.h"
#include "operations/ml/common.h"

namespace oi::ops {
namespace {

using enum ElementType;

// Reads a list attribute that has one value for each feature of `x`, or one for all features.
Value ReadPerFeatureValues(Node& node, const Value& x, const ListAttributeNames& names) {
  const ListAttribute list = ReadRequiredList(node, names);
  if (list.size() != 1) {
    ExpectAttributeLength(list.type == kFloat ? names.floats : names.ints, list.size(), x.size(-1));
  }
  const Value values = Convert(list.ToValue(node.context()), x.type());
  return list.size() == 1 ? Squeeze(values, 0) : values;
}

// All types except double are computed in float.
Value ConvertToFloating(const Value& x) { return x.type() == kDouble ? x : Convert(x, kFloat); }

Value Scaler(Node& node) {
  Value x = ConvertToFloating(node.Input(0));
  if (!node.Floats("offset").empty()) x = x - ReadPerFeatureValues(node, x, {.floats = "offset"});
  if (!node.Floats("scale").empty()) x = x * ReadPerFeatureValues(node, x, {.floats = "scale"});
  return Convert(x, kFloat);
}

Value Imputer(Node& node) {
  const Value& x = node.Input(0);
  const double replaced_float = node.Float("replaced_value_float", 0);
  const double replaced_int = node.Int("replaced_value_int64", 0);
  const double replaced = IsFloating(x.type()) ? replaced_float : replaced_int;
  const Value fill = ReadPerFeatureValues(
      node, x, {.floats = "imputed_value_floats", .ints = "imputed_value_int64s"});
  return Where(std::isnan(replaced) ? IsNan(x) : x == replaced, fill, x);
}

Value Normalizer(Node& node) {
  const Value x = ConvertToFloating(node.Input(0));
  if (x.rank() != 1) x.ExpectRank(2, "the input");
  const std::string norm = node.Choice("norm", {"MAX", "L1", "L2"});
  const Value divisor = norm == "MAX"  ? Max(x, -1)
                        : norm == "L1" ? Sum(Abs(x), -1)
                                       : Sqrt(Sum(Square(x), -1));
  return Convert(x / Where(divisor == 0, 1, divisor), kFloat);
}

Value Binarizer(Node& node) {
  const Value& x = node.Input(0);
  return Convert(Convert(x, IsFloating(x.type()) ? x.type() : kDouble) > node.Float("threshold", 0),
                 x.type());
}

// Returns `x` in a type in which it can be compared exactly with `keys`.
Value PrepareForKeyComparison(const Value& x, const ListAttribute& keys) {
  if ((x.type() == kString) != (keys.type == kString)) {
    ThrowInvalidInput("cannot compare an input of type {} with keys of type {}", ToString(x.type()),
                      ToString(keys.type));
  }
  return RequireExact(x).WithType(x.cell() == CellType::kFloat && keys.type == kFloat ? kFloat
                                                                                      : kDouble);
}

Value OneHotEncoder(Node& node) {
  ListAttribute categories =
      ReadRequiredList(node, {.ints = "cats_int64s", .strings = "cats_strings"});
  // Among duplicate categories only the last one matches.
  std::set<double> seen;
  for (size_t i = categories.cells.size(); i-- > 0;) {
    if (!seen.insert(categories.cells[i]).second) categories.cells[i] = kNan;
  }
  const Value x = Unsqueeze(PrepareForKeyComparison(Trunc(node.Input(0)), categories), -1);
  const Value one_hot =
      Convert(x == ListAttribute{kDouble, categories.cells}.ToValue(node.context()), kFloat);
  if (!node.Flag("zeros", true))
    Max(one_hot, -1).Require(1, 1, "a value is in none of the categories");
  return one_hot;
}

// Returns the index of each element of `x` in the sorted `keys`, or `keys.size()` if it is absent.
// Uses a linear search for few keys, and otherwise an unrolled binary search.
Value FindKeyIndex(const Value& x, std::vector<double> keys) {
  constexpr int64_t kMaxLinearSearchKeys = 256;
  const int64_t count = std::ssize(keys);
  if (count == 0) return Broadcast(x.MakeScalar(0).WithType(kInt64), x.shape());
  if (count <= kMaxLinearSearchKeys) {
    const Value found =
        Unsqueeze(x, -1) == Value::FromNumbers(x.context(), x.type(), {count}, keys);
    return Squeeze(Min(Where(found, Iota(x.context(), count), count), -1), -1);
  }
  keys.resize(std::bit_ceil(keys.size()), keys.back());
  const Value table = Value::FromNumbers(x.context(), x.type(), {std::ssize(keys)}, keys);
  Value index = x.MakeScalar(0).WithType(kInt64);
  for (int64_t step = table.size() / 2; step > 0; step /= 2) {
    index = index + Convert(Take(table, index + (step - 1), 0) < x, kInt64) * step;
  }
  return Where(Take(table, index, 0) == x, index, count);
}

// Maps `input` from `keys` to `values`. The last duplicate key wins, and a NaN key matches NaN.
Value MapKeysToValues(const Value& input, const ListAttribute& keys, const ListAttribute& values,
                      double default_value) {
  if (keys.size() != values.size()) {
    ThrowInvalidInput("expected one value for each key, got {} keys and {} values", keys.size(),
                      values.size());
  }
  std::map<double, double> entries;
  std::optional<double> nan_key_value;
  for (int64_t i = 0; i < keys.size(); ++i) {
    if (std::isnan(keys.cells[i])) {
      nan_key_value = values.cells[i];
    } else {
      entries[keys.cells[i]] = values.cells[i];
    }
  }
  std::vector<double> sorted_keys;
  ListAttribute results = {values.type};
  for (const auto& [key, value] : entries) {
    sorted_keys.push_back(key);
    results.cells.push_back(value);
  }
  results.cells.push_back(default_value);
  const Value x = PrepareForKeyComparison(input, keys);
  const Value result =
      Take(results.ToValue(x.context()), FindKeyIndex(x, std::move(sorted_keys)), 0);
  return nan_key_value ? Where(IsNan(x), *nan_key_value, result) : result;
}

// Reads the result for an unknown key, for values of `type`.
double ReadDefaultValue(Node& node, ElementType type) {
  node.Ignore({"default_float", "default_int64", "default_string"});
  const ListAttribute default_tensor = ReadList(node, {.tensor = "default_tensor"});
  if (default_tensor.size() > 0) {
    ExpectAttributeLength("default_tensor", default_tensor.size(), 1);
    if (default_tensor.type != type) {
      ThrowInvalidInput("attribute \"default_tensor\" must have the values' type {}, got {}",
                        ToString(type), ToString(default_tensor.type));
    }
    return default_tensor.cells[0];
  }
  if (type == kString) return node.context().InternString(node.String("default_string", "_Unused"));
  if (IsFloating(type)) return node.Float("default_float", -0.0);
  return node.HasAttribute("default_int64")
             ? ReadRequiredList(node, {.ints = "default_int64"}).cells[0]
             : -1;
}

// Maps strings to numbers or numbers to strings, depending on the type of input 0.
Value MapBidirectionally(Node& node, const ListAttribute& strings, const ListAttribute& numbers) {
  const Value& x = node.Input(0);
  if (x.type() == kString)
    return MapKeysToValues(x, strings, numbers, ReadDefaultValue(node, kInt64));
  return MapKeysToValues(x, numbers, strings, ReadDefaultValue(node, kString));
}

Value CategoryMapper(Node& node) {
  return MapBidirectionally(node, ReadRequiredList(node, {.strings = "cats_strings"}),
                            ReadRequiredList(node, {.ints = "cats_int64s"}));
}

Value LabelEncoderV1(Node& node) {
  const ListAttribute classes = ReadRequiredList(node, {.strings = "classes_strings"});
  ListAttribute numbers = {kInt64, classes.cells};
  std::iota(numbers.cells.begin(), numbers.cells.end(), 0);
  return MapBidirectionally(node, classes, numbers);
}

Value LabelEncoder(Node& node) {
  const ListAttribute keys =
      ReadRequiredList(node, {"keys_floats", "keys_int64s", "keys_strings", "keys_tensor"});
  const ListAttribute values =
      ReadRequiredList(node, {"values_floats", "values_int64s", "values_strings", "values_tensor"});
  return MapKeysToValues(node.Input(0), keys, values, ReadDefaultValue(node, values.type));
}

Value ArrayFeatureExtractor(Node& node) {
  const Value& x = node.Input(0);
  const Value indices = Reshape(node.Input(1), {node.Input(1).size()});
  indices.Require(0, x.size(-1) - 1, "an index is out of range");
  return Take(x.rank() == 1 ? Unsqueeze(x, 0) : x, indices, -1);
}

// Each input is truncated or zero-padded to its width in inputdimensions.
Value FeatureVectorizer(Node& node) {
  const IntList& widths = node.Ints("inputdimensions");
  ExpectAttributeLength("inputdimensions", std::ssize(widths), node.input_count());
  std::vector<Value> parts = node.Inputs();
  for (size_t i = 0; i < parts.size(); ++i) {
    if (widths[i] < 0)
      ThrowInvalidInput("attribute \"inputdimensions\" must not be negative, got {}", widths[i]);
    const Value rows = ConvertToFloatMatrix(
        parts[i].rank() > 2 ? MergeAxes(parts[i], 1, parts[i].rank()) : parts[i]);
    parts[i] = Pad(rows, 1, 0, widths[i] - rows.size(1), 0);
  }
  return Concat(parts, 1);
}

// The sequence of maps is represented as a tensor whose columns are labelled with the keys.
DatumList ZipMap(Node& node) {
  Datum maps = ReshapeToMatrix(node.Input(0));
  maps.labels = node.Strings("classlabels_strings");
  for (const int64_t label : node.Ints("classlabels_int64s"))
    maps.labels.push_back(std::to_string(label));
  if (std::ssize(maps.labels) != maps.tensor().size(1)) {
    ThrowInvalidInput("expected one label for each class, got {} labels for {} classes",
                      maps.labels.size(), maps.tensor().size(1));
  }
  return {maps};
}

// The map is a matrix whose columns are labelled with the keys. NaN stands for an absent key, as it
// does for an attribute that a document does not set.
Value DictVectorizer(Node& node) {
  const Value& map = node.Input(0);
  std::map<std::string, int64_t> columns_by_key;
  for (const std::string& key : node.PeekInput(0).labels) {
    columns_by_key.emplace(key, std::ssize(columns_by_key));
  }
  std::vector<std::string> keys = node.Strings("string_vocabulary");
  for (const int64_t key : node.Ints("int64_vocabulary")) keys.push_back(std::to_string(key));
  SizeList columns;
  for (const std::string& key : keys) {
    if (!columns_by_key.contains(key)) {
      ThrowUnsupported("the map must be an input of the model, and this node in its main graph");
    }
    columns.push_back(columns_by_key.at(key));
  }
  const Value values = Take(map, map.MakeIntVector(columns), 1);
  return Where(IsNan(values), 0, values);
}

constexpr const char* kMapInputReason =
    "map inputs are not supported, only dense tensors; convert the map to a tensor outside the "
    "model, and export the graph after this node";

constexpr Operator kFeatureOperators[] = {
    {"ArrayFeatureExtractor", 1, ArrayFeatureExtractor},
    {"Binarizer", 1, Binarizer},
    {"CastMap", 1, kMapInputReason},
    {"CategoryMapper", 1, CategoryMapper},
    {"DictVectorizer", 1, DictVectorizer},
    {"FeatureVectorizer", 1, FeatureVectorizer},
    {"Imputer", 1, Imputer},
    {"LabelEncoder", 1, LabelEncoderV1},
    {"LabelEncoder", 2, LabelEncoder},
    {"Normalizer", 1, Normalizer},
    {"OneHotEncoder", 1, OneHotEncoder},
    {"Scaler", 1, Scaler},
    {"ZipMap", 1, ZipMap},
};

}  // namespace

OperatorList GetFeatureOperators() { return kFeatureOperators; }

}  // namespace oi::ops
