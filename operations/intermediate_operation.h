#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "operations/model.h"
#include "operations/values/value.h"

namespace oi::ops {

// A lowering's view of one ONNX node: its inputs and attributes. The importer creates it only if a
// model output depends on the node. The node's result types follow from what the lowering builds.
//
// A missing or mistyped input or attribute throws an Error, which the importer prefixes with the
// node's name. An attribute that the lowering never reads, or an input after the last one that it
// accesses, is also an error, because ignoring it might change the result.
class IntermediateOperation {
 public:
  struct Attribute {
    // In a function body, `value` may be an attribute of the caller, which has a different name.
    std::string_view name;
    const OnnxAttribute* value = nullptr;
    bool is_read = false;
  };

  // `memo` is the storage for Memoize(). It outlives this object, and is specific to this node and
  // these attributes.
  IntermediateOperation(Context& context, const OnnxNode& node, int64_t version, DatumList inputs,
                        std::vector<Attribute> attributes, std::shared_ptr<const void>& memo);

  Context& context() const { return context_; }

  // The opset of the node's domain.
  int64_t version() const { return version_; }

  size_t input_count() const { return inputs_.size(); }
  bool HasInput(size_t index) const;
  const Value& Input(size_t index) const;
  std::optional<Value> OptionalInput(size_t index) const;
  std::vector<Value> Inputs(size_t first = 0) const;
  const DatumList& AllInputs() const;  // For sequences and optionals.
  const Datum& PeekInput(size_t index) const { return inputs_[index]; }  // Does not count as read.

  size_t output_count() const { return node_.outputs.size(); }
  bool HasOutput(size_t index) const {
    return index < output_count() && !node_.outputs[index].empty();
  }

  // Attribute accessors. An attribute without a `default_value` is required.
  bool HasAttribute(std::string_view name) const;
  int64_t Int(std::string_view name, std::optional<int64_t> default_value = {});
  bool Flag(std::string_view name, bool default_value = false) {
    return Int(name, default_value ? 1 : 0) != 0;
  }
  // Like Flag, but rejects values other than 0 and 1, which runtimes interpret differently.
  bool StrictFlag(std::string_view name, bool default_value = false);
  float Float(std::string_view name, std::optional<double> default_value = {});
  std::string String(std::string_view name, std::optional<std::string> default_value = {});
  ElementType Type(std::string_view name, std::optional<ElementType> default_value = {});
  int Axis(std::string_view name, const Value& x, std::optional<int64_t> default_value = {});
  const OnnxTensor& Tensor(std::string_view name);
  const OnnxGraph& Subgraph(std::string_view name);

  // A string attribute that must be one of `choices`. The first choice is the default.
  std::string Choice(std::string_view name, std::initializer_list<std::string_view> choices);

  std::string RequiredChoice(std::string_view name,
                             std::initializer_list<std::string_view> choices);

  // These return an empty list if the attribute is absent.
  const IntList& Ints(std::string_view name);
  const std::vector<float>& Floats(std::string_view name);
  const std::vector<std::string>& Strings(std::string_view name);

  // Reads a list that is the attribute `name` before `since_version`, and input `index` from then.
  std::optional<IntList> IntsOrInput(std::string_view name, size_t index, int64_t since_version);
  std::optional<SizeList> SizesOrInput(std::string_view name, size_t index, int64_t since_version);

  // Marks attributes that cannot affect the result as read.
  void Ignore(std::initializer_list<std::string_view> names);

  // Returns the cached result of `build`, which must depend only on the attributes. A node may be
  // lowered many times; `build` runs only the first time.
  template <typename Build>
  const auto& Memoize(Build build) {
    struct Entry {
      decltype(build()) result;
      std::vector<Attribute> attributes;  // Records which attributes `build` read.
    };
    if (memo_ == nullptr) memo_ = std::shared_ptr<const Entry>(new Entry{build(), attributes_});
    const Entry& entry = *static_cast<const Entry*>(memo_.get());
    for (size_t i = 0; i < attributes_.size(); ++i)
      attributes_[i].is_read |= entry.attributes[i].is_read;
    return entry.result;
  }

  // Throws if the node has an input or an attribute that the lowering did not read.
  void RejectUnreadInputsAndAttributes() const;

 private:
  // Returns the attribute and marks it as read, or returns null if it is absent.
  const OnnxAttribute* FindAttribute(std::string_view name, OnnxAttribute::Kind kind);

  Context& context_;
  const OnnxNode& node_;
  int64_t version_;
  DatumList inputs_;
  mutable size_t accessed_input_count_ = 0;
  std::vector<Attribute> attributes_;
  std::shared_ptr<const void>& memo_;
};

// The short name that lowerings use. They never handle nodes of the expression graph directly.
using Node = IntermediateOperation;

}  // namespace oi::ops
