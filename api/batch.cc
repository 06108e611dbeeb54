// Maps the rows of input tensors to documents, and scores them.
#include <algorithm>
#include <cstring>
#include <ranges>

#include "absl/strings/str_join.h"
#include "api/exceptions.h"
#include "api/internal_state.h"
#include "api/tensors/tensors.h"
#include "base/error.h"
#include "onnx_import/text.h"

namespace onnx_import {
namespace {

bool HasLeadingUnitAxis(const Port& port) {
  return !port.shape.empty() && port.shape[0] == 1 && !std::ranges::contains(port.dynamic_axes, 0);
}

// An input without elements, such as an empty KV cache, is optional.
template <typename Inputs>
void CheckPortNames(std::span<const Port> ports, const Inputs& inputs) {
  std::vector<std::string> expected;
  for (const Port& port : ports) {
    if (port.size > 0 || inputs.contains(port.name)) expected.push_back(port.name);
  }
  CheckInputNames(expected, std::views::keys(inputs) | std::ranges::to<std::vector>());
}

// Returns `port` with the sizes that its dynamic axes have in `tensor`.
Port ResolvePort(const Port& port, const Tensor& tensor) {
  return port.WithAxisSizes(port.GetAxisSizes(tensor.shape()));
}

std::string FormatPortShape(const Port& port) {
  std::vector<std::string> sizes;
  for (const int64_t size : port.shape) sizes.push_back(std::to_string(size));
  for (const size_t axis : port.dynamic_axes) sizes[axis].insert(0, "1..");
  return "[" + absl::StrJoin(sizes, ",") + "]";
}

size_t CountRows(const Port& port, const Tensor& tensor) {
  const std::optional<size_t> rows = port.CountDocuments(tensor.shape());
  if (!rows) {
    throw oi::MakeError(oi::ErrorCode::kInvalidInput,
                        "expected the shape {} for each document, got {}", FormatPortShape(port),
                        ToString(tensor.shape()))
        .AddContext(oi::ContextKind::kInput, port.name);
  }
  return *rows;
}

Tensor RepeatFirstRow(const Port& bounded_port, const Tensor& tensor, size_t count) {
  const Port port = ResolvePort(bounded_port, tensor);
  return BuildTensor(port.name, port.type, port.GetBatchShape(count), [&](void* elements) {
    const size_t bytes = port.size * GetElementBytes(port.type);
    for (size_t row = 0; row < count; ++row) {
      std::memcpy(static_cast<std::byte*>(elements) + row * bytes, tensor.elements().data, bytes);
    }
  });
}

// A single row applies to all documents if the input is per-query or has no batch axis.
bool IsBroadcastRow(const Port& port, size_t rows) {
  return rows == 1 && (port.per_query || !port.batched);
}

Batch MakeBatch(std::span<const Port> ports, const Tensors& inputs, bool single_query) {
  CheckPortNames(ports, inputs);
  Batch batch{.document_count = 1};
  const Port* reference_port = nullptr;
  for (const Port& port : ports) {
    if (!inputs.contains(port.name)) {
      batch.inputs.push_back(BuildTensor(port.name, port.type, port.shape, {}));
      continue;
    }
    Tensor tensor = ConvertInput(port.name, inputs.at(port.name), port.type);
    if (single_query && port.per_query) {
      if (CountRows(port, tensor) == 0) {
        oi::ThrowInvalidInput("query input {}: expected at least 1 row, got 0", Quoted(port.name));
      }
      tensor = RepeatFirstRow(port, tensor, 1);
    }
    const size_t rows = CountRows(port, batch.inputs.emplace_back(std::move(tensor)));
    if (IsBroadcastRow(port, rows)) continue;
    if (reference_port != nullptr && rows != batch.document_count) {
      // An input with a single row is usually the query.
      const std::string& query = rows == 1 ? port.name : reference_port->name;
      throw oi::MakeError(oi::ErrorCode::kInvalidInput, "input {} has {} {}, but input {} has {}",
                          Quoted(port.name), rows, rows == 1 ? "row" : "rows",
                          Quoted(reference_port->name), batch.document_count)
          .AddSubject(oi::ContextKind::kInput, port.name)
          .AddFix({"provide one row for each document"})
          .AddFix("bind a query input with", {"bindings", query, "query(q)"});
    }
    reference_port = &port;
    batch.document_count = rows;
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!ports[i].per_query && CountRows(ports[i], batch.inputs[i]) != batch.document_count) {
      batch.inputs[i] = RepeatFirstRow(ports[i], batch.inputs[i], batch.document_count);
    }
  }
  return batch;
}

bool HasDistinctRows(const Port& bounded_port, const Tensor& tensor) {
  const size_t rows = CountRows(bounded_port, tensor);
  if (rows < 2) return false;
  const Port port = ResolvePort(bounded_port, tensor);
  if (port.type == ElementType::kString) {
    const auto strings = tensor.span<std::string_view>();
    return !std::ranges::equal(strings.subspan(port.size),
                               strings.first(strings.size() - port.size));
  }
  return std::memcmp(tensor.GetRow(0, port.size).data, tensor.GetRow(1, port.size).data,
                     (rows - 1) * port.size * GetElementBytes(port.type)) != 0;
}

void CheckSingleQuery(std::span<const Port> ports, const Tensors& inputs) {
  for (const Port& port : ports) {
    if (!port.per_query || port.size == 0 ||
        !HasDistinctRows(port, ConvertTensor(inputs.at(port.name), port.type)))
      continue;
    throw oi::MakeError(oi::ErrorCode::kInvalidInput,
                        "query input {} has rows that differ, but all documents share one query",
                        Quoted(port.name))
        .AddFix({"provide a single row"})
        .AddFix({"score each query separately"})
        .AddSubject(oi::ContextKind::kInput, port.name);
  }
}

// The elements of a port for consecutive documents, and the sizes of their dynamic axes.
struct PackedRows {
  std::vector<std::byte> bytes;
  Shape axis_sizes;
  size_t document_count = 0;

  // Appends the rows [first, first + count) of `tensor`, which must outlive any strings.
  void AppendRows(const Port& bounded_port, const Tensor& tensor, size_t first, size_t count) {
    const Port port = ResolvePort(bounded_port, tensor);
    bytes.append_range(
        std::span(static_cast<const std::byte*>(tensor.GetRow(first, port.size).data),
                  count * port.size * GetElementBytes(port.type)));
    for (size_t row = 0; !port.dynamic_axes.empty() && row < count; ++row) {
      axis_sizes.append_range(port.GetAxisSizes(port.shape));
    }
    document_count += count;
  }

  Input GetElements(const Port& port) const {
    return {port.type, bytes.data(), bytes.size() / GetElementBytes(port.type), axis_sizes};
  }
};

size_t CountPackedElements(const Port& port, size_t document_count,
                           std::span<const int64_t> axis_sizes) {
  if (port.dynamic_axes.empty()) return oi::CountCells(port.GetBatchShape(document_count));
  size_t count = 0;
  for (const auto sizes : axis_sizes | std::views::chunk(port.dynamic_axes.size())) {
    count += port.WithAxisSizes(sizes).size;
  }
  return count;
}

// Scores `count` documents of one query, and appends their outputs to `results`.
void ScorePacked(const Signature& signature, Scorer& scorer, size_t count,
                 std::span<const PackedRows> inputs, std::span<PackedRows> results) {
  std::vector<Input> query;
  std::vector<Input> documents;
  for (const auto& [port, rows] : std::views::zip(signature.inputs, inputs)) {
    (port.per_query ? query : documents).push_back(rows.GetElements(port));
  }
  scorer.SetQuery(query).ThrowIfError();
  std::vector<Output> outputs;
  for (auto [port, rows] : std::views::zip(signature.outputs, results)) {
    const size_t size_count = count * port.dynamic_axes.size();
    rows.axis_sizes.resize(rows.axis_sizes.size() + size_count);
    outputs.emplace_back(port.type, nullptr, 0, std::span(rows.axis_sizes).last(size_count));
  }
  scorer.ComputeOutputSizes(count, documents, outputs).ThrowIfError();
  for (auto [port, rows, output] : std::views::zip(signature.outputs, results, outputs)) {
    output.size = CountPackedElements(port, count, output.axis_sizes);
    const size_t offset = rows.bytes.size();
    rows.bytes.resize(offset + output.size * GetElementBytes(port.type));
    output.data = rows.bytes.data() + offset;
    rows.document_count += count;
  }
  scorer.Score(count, documents, outputs).ThrowIfError();
}

// Requires that all documents have the same sizes.
Tensor StackRows(const Port& port, const PackedRows& rows) {
  const Port resolved = rows.axis_sizes.empty() ? port : port.WithAxisSizes(rows.axis_sizes);
  return *Tensor::Copy(rows.GetElements(port), resolved.GetBatchShape(rows.document_count),
                       port.name);
}

std::vector<Tensor> SplitRows(const Port& port, const PackedRows& rows) {
  std::vector<Tensor> tensors;
  const std::byte* next = rows.bytes.data();
  for (const auto sizes : rows.axis_sizes | std::views::chunk(port.dynamic_axes.size())) {
    Port row = port.WithAxisSizes(sizes);
    if (HasLeadingUnitAxis(port)) row.shape.erase(row.shape.begin());
    tensors.push_back(*Tensor::Copy({port.type, next, row.size}, row.shape, port.name));
    next += row.size * GetElementBytes(port.type);
  }
  return tensors;
}

std::vector<Tensor> ScoreBatch(const Signature& signature, Scorer& scorer, const Batch& batch) {
  bool has_multiple_queries = false;
  for (const auto& [port, tensor] : std::views::zip(signature.inputs, batch.inputs)) {
    has_multiple_queries |= port.per_query && HasDistinctRows(port, tensor);
  }
  const size_t chunk_size = has_multiple_queries ? 1 : batch.document_count;
  std::vector<PackedRows> results(signature.outputs.size());
  for (size_t first = 0; first < batch.document_count; first += chunk_size) {
    std::vector<PackedRows> inputs;
    for (const auto& [port, tensor] : std::views::zip(signature.inputs, batch.inputs)) {
      inputs.emplace_back().AppendRows(port, tensor, CountRows(port, tensor) == 1 ? 0 : first,
                                       port.per_query ? 1 : chunk_size);
    }
    const Status status =
        CatchExceptions("", [&] { ScorePacked(signature, scorer, chunk_size, inputs, results); });
    if (!status && has_multiple_queries) throw ReplaceDocument(status.error(), first);
    status.ThrowIfError();
  }
  return std::views::zip_transform(StackRows, signature.outputs, results) |
         std::ranges::to<std::vector>();
}

// Converts `tensor` to the type of `port`, and gives a single row its leading axis.
Tensor ConvertToBatch(const Port& port, const Tensor& tensor) {
  Tensor converted = ConvertInput(port.name, tensor, port.type);
  if (!HasLeadingUnitAxis(port) || tensor.shape().size() + 1 != port.shape.size()) return converted;
  Shape shape = tensor.shape();
  shape.insert(shape.begin(), 1);
  return *Tensor::Copy(converted.elements(), shape);
}

std::vector<std::vector<Tensor>> ScoreRagged(const Signature& signature, Scorer& scorer,
                                             const RaggedTensors& tensors) {
  CheckPortNames(signature.inputs, tensors);
  std::vector<Tensor> converted;  // Owns the characters of the strings in `inputs`.
  std::vector<PackedRows> inputs;
  const Port* reference_port = nullptr;
  size_t document_count = 1;
  for (const Port& port : signature.inputs) {
    PackedRows& rows = inputs.emplace_back();
    if (!tensors.contains(port.name)) continue;
    for (const Tensor& tensor : tensors.at(port.name)) {
      const Tensor& batch = converted.emplace_back(ConvertToBatch(port, tensor));
      rows.AppendRows(port, batch, 0, CountRows(port, batch));
    }
    if (!port.per_query && reference_port == nullptr) {
      reference_port = &port;
      document_count = rows.document_count;
    }
    if (rows.document_count == (port.per_query ? 1 : document_count)) continue;
    throw oi::MakeError(oi::ErrorCode::kInvalidInput, "expected {}, got {}",
                        port.per_query ? "1 row for the query"
                                       : std::format("{} rows like input {}", document_count,
                                                     Quoted(reference_port->name)),
                        rows.document_count)
        .AddContext(oi::ContextKind::kInput, port.name);
  }
  std::vector<PackedRows> results(signature.outputs.size());
  ScorePacked(signature, scorer, document_count, inputs, results);
  std::vector<std::vector<Tensor>> outputs;
  for (const auto& [port, rows] : std::views::zip(signature.outputs, results)) {
    outputs.push_back(port.dynamic_axes.empty() ? std::vector{StackRows(port, rows)}
                                                : SplitRows(port, rows));
  }
  return outputs;
}

}  // namespace

Shape Port::GetBatchShape(size_t document_count) const {
  Shape batch_shape = shape;
  if (document_count == 1) return batch_shape;
  if (!HasLeadingUnitAxis(*this)) batch_shape.insert(batch_shape.begin(), 1);
  batch_shape[0] = static_cast<int64_t>(document_count);
  return batch_shape;
}

std::optional<size_t> Port::CountDocuments(std::span<const int64_t> batch_shape) const {
  // Whether `batch_shape` ends with the axes of `shape` from `first_axis` on.
  const auto ends_with_axes = [&](size_t first_axis) {
    for (size_t axis = first_axis; axis < shape.size(); ++axis) {
      if (batch_shape[axis + batch_shape.size() - shape.size()] != shape[axis] &&
          !std::ranges::contains(dynamic_axes, axis)) {
        return false;
      }
    }
    return true;
  };
  if (batch_shape.size() == shape.size() && ends_with_axes(0)) return 1;
  const size_t first_axis = HasLeadingUnitAxis(*this) ? 1 : 0;
  if (batch_shape.size() + first_axis != shape.size() + 1 || batch_shape[0] < 0 ||
      !ends_with_axes(first_axis)) {
    return {};
  }
  return batch_shape[0];
}

Shape Port::GetAxisSizes(std::span<const int64_t> batch_shape) const {
  Shape axis_sizes;
  for (const size_t axis : dynamic_axes) axis_sizes.push_back(batch_shape.last(shape.size())[axis]);
  return axis_sizes;
}

Port Port::WithAxisSizes(std::span<const int64_t> axis_sizes) const {
  Port port = *this;
  for (const auto [axis, axis_size] : std::views::zip(dynamic_axes, axis_sizes)) {
    port.shape[axis] = axis_size;
  }
  port.size = std::ranges::fold_left(port.shape, size_t{1}, std::multiplies());
  return port;
}

Result<Batch> Model::PrepareBatch(const Tensors& inputs, bool single_query) const {
  const Signature& signature = *state_->signature;
  return CatchExceptions(signature.error_context,
                         [&] { return MakeBatch(signature.inputs, inputs, single_query); });
}

Result<std::vector<Tensor>> Model::Run(const Tensors& inputs, bool single_query) const {
  const Signature& signature = *state_->signature;
  return CatchExceptions(signature.error_context, [&] {
    const Batch batch = *PrepareBatch(inputs, single_query);
    if (single_query) CheckSingleQuery(signature.inputs, inputs);
    return ScoreBatch(signature, **BorrowScorer(), batch);
  });
}

Result<std::vector<std::vector<Tensor>>> Model::RunRagged(const RaggedTensors& inputs) const {
  const Signature& signature = *state_->signature;
  return CatchExceptions(signature.error_context,
                         [&] { return ScoreRagged(signature, **BorrowScorer(), inputs); });
}

}  // namespace onnx_import
