// A structure-aware fuzzer: it mutates the protobuf, so that most inputs still parse and reach the
// lowerings and the engine.
#include <algorithm>
#include <cstring>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "onnx/onnx_pb.h"
#include "operations/operator_table.h"
#include "test/fuzz/harness.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void MutateModel(onnx::ModelProto& model) {
    if (SampleIndex(30) == 0 && model.opset_import_size() > 0)
      ChooseElement(model.mutable_opset_import()).set_version(1 + SampleIndex(29));
    if (SampleIndex(4) == 0 && model.functions_size() > 0) {
      onnx::FunctionProto& function = ChooseElement(model.mutable_functions());
      if (function.node_size() > 0)
        MutateNode(ChooseElement(function.mutable_node()), *model.mutable_graph());
    }
    for (int mutation_count = 1 + SampleIndex(3); mutation_count > 0; --mutation_count)
      MutateGraph(*model.mutable_graph());
  }

  // Feeds an output of `graph` to the first input of `other`, which creates new operator sequences.
  void SpliceGraph(onnx::GraphProto& graph, onnx::GraphProto other) {
    if (graph.output_size() == 0 || other.input_size() == 0) return;
    const std::string prefix = std::to_string(SampleIndex(1000)) + "_";
    const std::string spliced_input = other.input(0).name();
    const auto rename = [&](std::string* name) {
      if (!name->empty()) *name = *name == spliced_input ? graph.output(0).name() : prefix + *name;
    };
    other.mutable_input()->DeleteSubrange(0, 1);
    for (onnx::NodeProto& node : *other.mutable_node()) {
      for (std::string& name : *node.mutable_input()) rename(&name);
      for (std::string& name : *node.mutable_output()) rename(&name);
    }
    for (auto& tensor : *other.mutable_initializer()) rename(tensor.mutable_name());
    for (auto& value : *other.mutable_input()) rename(value.mutable_name());
    for (auto& value : *other.mutable_output()) rename(value.mutable_name());
    if (SampleIndex(2) == 0) graph.clear_output();
    graph.MergeFrom(other);
  }

 private:
  int SampleIndex(size_t bound) { return static_cast<int>(random_() % bound); }

  template <typename List>
  typename List::value_type& ChooseElement(List* list) {
    return *list->Mutable(SampleIndex(list->size()));
  }

  int64_t SampleInteger() {
    constexpr int64_t kMaxInt64 = std::numeric_limits<int64_t>::max();
    constexpr int64_t kEdgeCases[] = {16,        17,        33,        255,       1 << 16,
                                      1LL << 31, 1LL << 32, 1LL << 53, kMaxInt64, -kMaxInt64 - 1,
                                      -1000};
    return SampleIndex(5) > 0 ? SampleIndex(9) - 2 : kEdgeCases[SampleIndex(std::size(kEdgeCases))];
  }

  float SampleFloat() {
    using Limits = std::numeric_limits<float>;
    constexpr float kEdgeCases[] = {
        0.5, 1e-40F, Limits::max(), Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()};
    return SampleIndex(2) == 0 ? static_cast<float>(SampleInteger())
                               : kEdgeCases[SampleIndex(std::size(kEdgeCases))];
  }

  // Replaces, appends or removes one item of `list`.
  template <typename List, typename MakeItem>
  void MutateList(List* list, MakeItem make_item) {
    if (list->empty() || SampleIndex(6) == 0) {
      *list->Add() = make_item();
    } else if (SampleIndex(6) == 0) {
      list->RemoveLast();
    } else {
      const auto item = make_item();
      ChooseElement(list) = item;
    }
  }

  std::string ChooseValueName(onnx::GraphProto& graph) {
    if (SampleIndex(3) == 0 && graph.input_size() > 0)
      return ChooseElement(graph.mutable_input()).name();
    if (SampleIndex(2) == 0 && graph.initializer_size() > 0)
      return ChooseElement(graph.mutable_initializer()).name();
    if (graph.node_size() == 0 || SampleIndex(8) == 0) return "";
    onnx::NodeProto& node = ChooseElement(graph.mutable_node());
    return node.output_size() == 0 ? "" : ChooseElement(node.mutable_output());
  }

  void MutateGraph(onnx::GraphProto& graph) {
    const int choice = SampleIndex(10);
    if (choice < 5 && graph.node_size() > 0)
      return MutateNode(ChooseElement(graph.mutable_node()), graph);
    if (choice < 7 && graph.initializer_size() > 0)
      return MutateTensor(ChooseElement(graph.mutable_initializer()));
    if (choice < 9 && graph.input_size() > 0) return MutateInputType(graph);
    if (graph.node_size() == 0) return;
    const onnx::NodeProto copied = ChooseElement(graph.mutable_node());
    onnx::NodeProto& added = *graph.add_node() = copied;
    for (std::string& name : *added.mutable_output()) name = "v" + std::to_string(random_());
    MutateNode(added, graph);
    if (added.output_size() > 0) graph.add_output()->set_name(added.output(0));
  }

  // Changes an input's element type, one dimension, or all input dimensions of one size, which
  // keeps the shapes consistent.
  void MutateInputType(onnx::GraphProto& graph) {
    onnx::TypeProto::Tensor& type =
        *ChooseElement(graph.mutable_input()).mutable_type()->mutable_tensor_type();
    auto* dims = type.mutable_shape()->mutable_dim();
    const int64_t size = SampleInteger();
    if (SampleIndex(6) == 0) return type.set_elem_type(1 + SampleIndex(26));
    if (dims->empty() || SampleIndex(2) == 0) {
      return MutateList(dims, [&] {
        onnx::TensorShapeProto::Dimension dim;
        dim.set_dim_value(size);
        return dim;
      });
    }
    const int64_t old_size = ChooseElement(dims).dim_value();
    for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
      for (auto& dim :
           *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
        if (dim.dim_value() == old_size) dim.set_dim_value(size);
      }
    }
  }

  void MutateNode(onnx::NodeProto& node, onnx::GraphProto& graph) {
    const int choice = SampleIndex(10);
    if (choice < 6 && node.attribute_size() > 0) {
      if (choice == 0)
        return node.mutable_attribute()->DeleteSubrange(SampleIndex(node.attribute_size()), 1);
      return MutateAttribute(ChooseElement(node.mutable_attribute()));
    }
    if (choice < 8) return MutateList(node.mutable_input(), [&] { return ChooseValueName(graph); });
    if (choice == 8)
      return MutateList(node.mutable_output(),
                        [&] { return SampleIndex(2) == 0 ? "" : "v" + std::to_string(random_()); });
    const oi::ops::OperatorGroup& group =
        oi::ops::GetOperatorGroups()[SampleIndex(oi::ops::GetOperatorGroups().size())];
    node.set_domain(group.domain);
    node.set_op_type(group.operators[SampleIndex(group.operators.size())].name);
  }

  void MutateAttribute(onnx::AttributeProto& attribute) {
    if (attribute.has_i()) attribute.set_i(SampleInteger());
    if (attribute.has_f()) attribute.set_f(SampleFloat());
    if (attribute.has_s()) MutateString(*attribute.mutable_s());
    if (attribute.has_t()) MutateTensor(*attribute.mutable_t());
    if (attribute.has_g()) MutateGraph(*attribute.mutable_g());
    if (attribute.ints_size() > 0)
      MutateList(attribute.mutable_ints(), [&] { return SampleInteger(); });
    if (attribute.floats_size() > 0)
      MutateList(attribute.mutable_floats(), [&] { return SampleFloat(); });
    if (attribute.strings_size() > 0)
      MutateList(attribute.mutable_strings(),
                 [&] { return ChooseElement(attribute.mutable_strings()); });
  }

  void MutateTensor(onnx::TensorProto& tensor) {
    std::string& bytes = *tensor.mutable_raw_data();
    const bool is_int64 = tensor.data_type() == onnx::TensorProto::INT64;
    if (is_int64 && tensor.dims_size() == 1 && SampleIndex(3) == 0) {
      tensor.set_dims(0, SampleIndex(7));
      bytes.resize(tensor.dims(0) * 8);
    } else if (tensor.dims_size() > 0 && SampleIndex(4) == 0) {
      if (SampleIndex(2) == 0) tensor.add_dims(1);
      std::swap(ChooseElement(tensor.mutable_dims()), ChooseElement(tensor.mutable_dims()));
    } else if (is_int64 && bytes.size() >= 8) {
      const int64_t value = SampleInteger();
      std::memcpy(&bytes[SampleIndex(bytes.size() / 8) * 8], &value, 8);
    } else if (bytes.size() >= 4) {
      const float value = SampleFloat();
      std::memcpy(&bytes[SampleIndex(bytes.size() / 4) * 4], &value, 4);
    } else if (tensor.int64_data_size() > 0) {
      ChooseElement(tensor.mutable_int64_data()) = SampleInteger();
    }
  }

  static void MutateString(std::string& text) {
    const size_t size = text.size();
    text.resize(size + 8);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  }

  std::mt19937 random_;
};

size_t SerializeModel(const onnx::ModelProto& model, uint8_t* data, size_t max_size) {
  return model.ByteSizeLong() <= max_size &&
                 model.SerializeToArray(data, static_cast<int>(max_size))
             ? model.ByteSizeLong()
             : 0;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  onnx::ModelProto model;
  if (seed % 10 == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, max_size);
  Mutator(seed).MutateModel(model);
  return SerializeModel(model, data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size, uint8_t* out,
                                            size_t max_size, unsigned seed) {
  onnx::ModelProto model;
  onnx::ModelProto other;
  if (!model.ParseFromArray(first, static_cast<int>(first_size)) ||
      !other.ParseFromArray(second, static_cast<int>(second_size)))
    return 0;
  Mutator(seed).SpliceGraph(*model.mutable_graph(), other.graph());
  return SerializeModel(model, out, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  onnx_import::FuzzModelFile(onnx_import::ToStringView(data, size));
  return 0;
}
