#include "scoring.h"

#include <algorithm>
#include <array>
#include <memory_resource>
#include <utility>

#include "onnx_import/text.h"

namespace onnx_import::python {
namespace {

Error AddInputContext(const Error& error, const std::string& name) {
  std::vector<Diagnostic> details = error.details();
  for (Diagnostic& diagnostic : details) {
    diagnostic.context.insert(diagnostic.context.begin(),
                              {ContextKind::kInput, name, "input " + Quoted(name)});
  }
  return Error(std::move(details));
}

// Returns `convert()`. Rethrows a library or NumPy conversion error as an Error that names the
// input.
template <typename Convert>
auto WithInputContext(const std::string& name, Convert convert) {
  try {
    return convert();
  } catch (const Error& error) {
    throw AddInputContext(error, name);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError) &&
        !error.matches(PyExc_OverflowError)) {
      throw;
    }
    throw AddInputContext(Error(Printable(EncodeUtf8(nb::str(error.value())))), name);
  }
}

// Memory for the short lists of one call, so that a small model does not wait for the heap.
class StackMemory {
 public:
  std::pmr::memory_resource* get() { return &resource_; }

 private:
  std::array<std::byte, 4096> bytes_;
  std::pmr::monotonic_buffer_resource resource_{bytes_.data(), bytes_.size()};
};

void CheckIsMapping(nb::handle arrays) {
  if (!nb::hasattr(arrays, "keys")) throw nb::type_error("expected a mapping from names to arrays");
}

nb::list ToArrays(std::span<const Tensor> tensors) {
  nb::list arrays;
  for (const Tensor& tensor : tensors) arrays.append(ToArray(tensor));
  return arrays;
}

// Whether `value` is a list or tuple of arrays or of other lists, rather than of scalars.
bool IsListOfArrays(nb::handle value) {
  if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr())) return false;
  return nb::len(value) == 0 ||
         (nb::hasattr(value[0], "__len__") && !nb::hasattr(value[0], "isspace"));
}

}  // namespace

Tensors ToTensors(nb::handle arrays) {
  CheckIsMapping(arrays);
  Tensors tensors;
  for (const nb::handle key : arrays.attr("keys")()) {
    const std::string name = EncodeUtf8(key);
    tensors.emplace(name,
                    WithInputContext(name, [&] { return ToTensor(nb::object(arrays[key])); }));
  }
  return tensors;
}

SharedModel::SharedModel(Model model) : model_(std::move(model)) {
  const auto add = [&](std::span<const Port> ports, std::vector<nb::str>& names) {
    for (const Port& port : ports) {
      names.push_back(DecodeUtf8(port.name));
      can_score_in_place_ &= HasNumpyDtype(port.type) && port.dynamic_axes.empty();
    }
  };
  add(model_.inputs(), input_names_);
  add(model_.outputs(), output_names_);
}

struct SharedModel::Call {
  explicit Call(const Model& model) {
    arrays.reserve(model.inputs().size() + model.outputs().size());
    documents.reserve(model.inputs().size());
    outputs.reserve(model.outputs().size());
  }

  StackMemory memory;
  std::pmr::vector<ArrayView> arrays{memory.get()};
  std::pmr::vector<Input> query{memory.get()};
  std::pmr::vector<Input> documents{memory.get()};
  std::pmr::vector<Output> outputs{memory.get()};
};

nb::dict SharedModel::Score(nb::handle inputs) const {
  if (can_score_in_place_ && PyDict_CheckExact(inputs.ptr())) {
    Call call(model_);
    if (const auto documents = BindInputs(inputs, call)) return ScoreInPlace(*documents, call);
  }
  return HasRaggedInput(inputs) ? ScoreRagged(inputs) : ScoreCopies(inputs);
}

std::optional<size_t> SharedModel::BindInputs(nb::handle inputs, Call& call) const {
  const std::span<const Port> ports = model_.inputs();
  if (PyDict_Size(inputs.ptr()) != std::ssize(ports)) return std::nullopt;
  size_t documents = 1;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    const nb::object value = nb::borrow(PyDict_GetItem(inputs.ptr(), input_names_[i].ptr()));
    if (!value.is_valid()) return std::nullopt;
    std::optional<ArrayView> array =
        WithInputContext(port.name, [&] { return ViewAs(value, port.type); });
    const std::optional<size_t> rows = array ? port.CountDocuments(array->shape) : std::nullopt;
    if (rows && !port.per_query && call.documents.empty()) documents = *rows;
    if (rows != (port.per_query ? 1 : documents)) return std::nullopt;
    (port.per_query ? call.query : call.documents)
        .emplace_back(port.type, array->data, *rows * port.size);
    call.arrays.push_back(*std::move(array));
  }
  return documents;
}

nb::dict SharedModel::ScoreInPlace(size_t documents, Call& call) const {
  nb::dict outputs;
  for (const Port& port : model_.outputs()) {
    const ArrayView& array =
        call.arrays.emplace_back(NewArray(port.type, port.GetBatchShape(documents)));
    outputs[output_names_[call.outputs.size()]] = array.owner;
    call.outputs.emplace_back(port.type, array.data, documents * port.size);
  }
  WithoutGil([&] {
    const BorrowedScorer scorer = *model_.BorrowScorer();
    scorer->SetQuery(call.query).ThrowIfError();
    scorer->Score(documents, call.documents, call.outputs).ThrowIfError();
  });
  return outputs;
}

nb::dict SharedModel::ScoreCopies(nb::handle inputs) const {
  const Tensors tensors = ToTensors(inputs);
  const std::vector<Tensor> results = WithoutGil([&] { return *model_.Run(tensors); });
  nb::dict outputs;
  for (size_t i = 0; i < results.size(); ++i) outputs[output_names_[i]] = ToArray(results[i]);
  return outputs;
}

bool SharedModel::HasRaggedInput(nb::handle inputs) const {
  CheckIsMapping(inputs);
  for (size_t i = 0; i < input_names_.size(); ++i) {
    const Port& port = model_.inputs()[i];
    if (port.dynamic_axes.empty() || port.per_query) continue;
    if (PyMapping_HasKey(inputs.ptr(), input_names_[i].ptr()) == 1 &&
        IsListOfArrays(nb::object(inputs[input_names_[i]]))) {
      return true;
    }
  }
  return false;
}

nb::dict SharedModel::ScoreRagged(nb::handle inputs) const {
  RaggedTensors tensors;
  for (const nb::handle key : inputs.attr("keys")()) {
    const std::string name = EncodeUtf8(key);
    const nb::object value = inputs[key];
    const auto port = std::ranges::find(model_.inputs(), name, &Port::name);
    const bool is_ragged =
        port != model_.inputs().end() && !port->dynamic_axes.empty() && IsListOfArrays(value);
    std::vector<Tensor>& parts = tensors[name];
    WithInputContext(name, [&] {
      if (!is_ragged) return parts.push_back(ToTensor(value));
      for (const nb::handle item : value) parts.push_back(ToTensor(item));
    });
  }
  const std::vector<std::vector<Tensor>> results =
      WithoutGil([&] { return *model_.RunRagged(tensors); });
  nb::dict outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const nb::list arrays = ToArrays(results[i]);
    outputs[output_names_[i]] =
        model_.outputs()[i].dynamic_axes.empty() ? nb::object(arrays[0]) : nb::object(arrays);
  }
  return outputs;
}

SharedSession::SharedSession(Session session) : session_(std::move(session)) {
  for (const TensorInfo& input : session_.inputs()) input_names_.push_back(DecodeUtf8(input.name));
}

nb::list SharedSession::Run(nb::handle inputs) const {
  if (const auto outputs = RunInPlace(inputs)) return ToArrays(*outputs);
  const Tensors tensors = ToTensors(inputs);
  return ToArrays(WithoutGil([&] { return *session_.Run(tensors); }));
}

std::optional<std::vector<Tensor>> SharedSession::RunInPlace(nb::handle inputs) const {
  if (!PyDict_CheckExact(inputs.ptr()) || PyDict_Size(inputs.ptr()) != std::ssize(input_names_)) {
    return std::nullopt;
  }
  StackMemory memory;
  std::pmr::vector<ArrayView> arrays(memory.get());
  std::pmr::vector<TensorView> views(memory.get());
  arrays.reserve(input_names_.size());
  views.reserve(input_names_.size());
  for (const TensorInfo& input : session_.inputs()) {
    const nb::object value =
        nb::borrow(PyDict_GetItem(inputs.ptr(), input_names_[views.size()].ptr()));
    if (!value.is_valid() || !HasNumpyDtype(input.type)) return std::nullopt;
    std::optional<ArrayView> array =
        WithInputContext(input.name, [&] { return ViewAs(value, input.type); });
    if (!array) return std::nullopt;
    const size_t size = std::ranges::fold_left(array->shape, size_t{1}, std::multiplies());
    views.push_back({{input.type, array->data, size}, array->shape});
    arrays.push_back(*std::move(array));
  }
  return WithoutGil([&] { return *session_.Run(views); });
}

}  // namespace onnx_import::python
