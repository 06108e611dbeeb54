#include "test/engine/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/math.h"
#include "base/strings.h"

namespace oi {
namespace {

bool IsClose(double actual, double expected, double tolerance) {
  if (!std::isfinite(expected))
    return std::isnan(expected) ? std::isnan(actual) : actual == expected;
  return std::fabs(actual - expected) <= tolerance * std::max(1.0, std::fabs(expected));
}

bool IsBitIdentical(double a, double b) {
  return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

template <typename Predicate>
std::string FindMismatch(const Document& actual, const Document& expected, Predicate is_equal) {
  for (size_t output = 0; output < actual.size(); ++output) {
    const std::vector<double> a = actual[output].ToDoubles();
    const std::vector<double> b = expected[output].ToDoubles();
    for (size_t i = 0; i < a.size(); ++i) {
      if (is_equal(a[i], b[i])) continue;
      return absl::StrCat("output ", output, ", cell ", i, ": expected ", DoubleToString(b[i]),
                          ", got ", DoubleToString(a[i]));
    }
  }
  return "";
}

// Returns the row-major offsets of the cells of `port` that are not padding. `values` has the
// sizes.
std::vector<int64_t> ListValidCells(const Port& port, const Document& values) {
  std::vector<int64_t> cells = {0};
  for (size_t axis = 0; axis < port.shape.size(); ++axis) {
    const bool is_static = port.size_ports.empty() || port.size_ports[axis] == Port::kStaticSize;
    const int64_t size = is_static
                             ? port.shape[axis]
                             : static_cast<int64_t>(values[port.size_ports[axis]].LoadCell(0));
    for (const int64_t outer : std::exchange(cells, {})) {
      for (int64_t i = 0; i < size; ++i) cells.push_back(outer * port.shape[axis] + i);
    }
  }
  return cells;
}

void FillPaddingWithNan(const Port& port, Document& values, size_t index) {
  if (port.size_ports.empty()) return;
  const std::vector<double> cells = values[index].ToDoubles();
  std::vector<double> padded(cells.size(), kNan);
  for (const int64_t cell : ListValidCells(port, values)) padded[cell] = cells[cell];
  values[index] = Array::FromValues(values[index].cell(), port.shape, padded);
}

// Leaves NaN in the arena, so that reading a cell that a later call skips changes its result.
void ScoreNanDocument(const Program& program, const Plan& plan, Scorer& scorer, Document document) {
  for (size_t i = 0; i < document.size(); ++i) {
    const auto& [port, binding, node] = program.inputs[i];
    const double value = port.is_size               ? program.graph[node].range.high
                         : IsFloating(port.element) ? kNan
                                                    : 1;
    document[i] = Array::FromValues(CellType::kDouble, port.shape,
                                    std::vector(CountCells(port.shape), value));
  }
  Batch(plan, {&document, 1}).Score(scorer);
}

std::vector<Document> ScoreDocuments(const Plan& plan, Scorer& scorer,
                                     std::span<const Document> documents) {
  const Batch batch(plan, documents);
  if (const auto failure = batch.Score(scorer)) {
    ThrowError(ErrorCode::kCheckFailed, "{}", plan.FormatFailure(*failure));
  }
  return batch.DecodeResults();
}

}  // namespace

Expr AddInput(Program& program, const Shape& shape, ElementType element, Stage stage) {
  const auto index = static_cast<int>(program.inputs.size());
  const std::string name = absl::StrCat("x", index);
  const Expr input = MakeInput(program.graph, index, GetComputeCellType(element), shape, stage,
                               InferRange(element));
  program.inputs.push_back(
      {{name, element, shape},
       {absl::StrCat(stage == Stage::kQuery ? "query(" : "attribute(", name, ")")},
       input.id()});
  return input;
}

void AddOutput(Program& program, const Expr& value, std::optional<ElementType> element) {
  const bool is_double = value.cell() == CellType::kDouble;
  const Port port{absl::StrCat("y", program.outputs.size()),
                  element.value_or(is_double ? ElementType::kDouble : ElementType::kFloat),
                  value.shape()};
  program.outputs.push_back({port, Materialize(value).id()});
}

Expr AddSizeInput(Program& program, const std::vector<PortAxis>& axes) {
  const auto index = static_cast<int>(program.inputs.size());
  for (const auto& [input, axis] : axes) {
    Port& port = program.inputs[input].port;
    port.size_ports.resize(port.shape.size(), Port::kStaticSize);
    port.size_ports[axis] = index;
  }
  const Program::Input sized = program.inputs[axes[0].port];
  const Expr size =
      MakeInput(program.graph, index, CellType::kDouble, {}, program.graph[sized.node].stage,
                {1, static_cast<double>(sized.port.shape[axes[0].axis]), true, false});
  program.inputs.push_back(
      {{.name = absl::StrCat("size", index), .element = ElementType::kInt64, .is_size = true},
       sized.binding,
       size.id()});
  return size;
}

void AddSizeOutput(Program& program, const Expr& size, const std::vector<PortAxis>& axes) {
  for (const auto& [output, axis] : axes) {
    Port& port = program.outputs[output].port;
    port.size_ports.resize(port.shape.size(), Port::kStaticSize);
    port.size_ports[axis] = static_cast<int>(program.outputs.size());
  }
  AddOutput(program, size, ElementType::kInt64);
  program.outputs.back().port.is_size = true;
}

void SampleSizes(const Program& program, std::span<Document> documents, uint64_t seed) {
  std::mt19937_64 random(seed);
  for (size_t d = 0; d < documents.size(); ++d) {
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      const auto& [port, binding, node] = program.inputs[i];
      if (!port.is_size) continue;
      const auto bound = static_cast<uint64_t>(program.graph[node].range.high);
      const auto size = static_cast<double>(d == 2 ? 1 : d == 3 ? bound : 1 + random() % bound);
      documents[d][i] = binding.IsPerQuery() && d > 0
                            ? documents[0][i]
                            : Array::FromValues(CellType::kDouble, {}, {&size, 1});
    }
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      FillPaddingWithNan(program.inputs[i].port, documents[d], i);
    }
  }
}

Array MakeRandomArray(const Shape& shape, uint64_t seed, CellType cell) {
  std::mt19937_64 random(seed);
  std::vector<double> values(CountCells(shape));
  for (double& value : values) value = static_cast<double>(random() >> 11) * 0x1p-52 - 1;
  return Array::FromValues(cell, shape, values);
}

std::vector<Document> MakeDocuments(const Program& program, int count,
                                    const std::function<Document(int)>& make) {
  std::vector<Document> documents;
  for (int i = 0; i < count; ++i) {
    documents.push_back(make(i));
    for (size_t input = 0; input < program.inputs.size(); ++input) {
      if (program.inputs[input].binding.IsPerQuery()) documents[i][input] = documents[0][input];
    }
  }
  return documents;
}

std::vector<Document> MakeRandomDocuments(const Program& program, int count, uint64_t seed) {
  seed <<= 32;
  return MakeDocuments(program, count, [&](int) {
    Document document;
    for (const Program::Input& input : program.inputs) {
      const CellType cell = GetComputeCellType(input.port.element);
      std::vector<double> values = MakeRandomArray(input.port.shape, ++seed, cell).ToDoubles();
      if (!IsFloating(input.port.element)) {
        const double max_value = std::min(GetElementInfo(input.port.element).highest, 3.0);
        for (double& value : values) value = std::round(std::fabs(value) * max_value);
      }
      document.push_back(Array::FromValues(cell, input.port.shape, values));
    }
    return document;
  });
}

Batch::Batch(const Plan& plan, std::span<const Document> documents)
    : plan_(plan), count_(std::ssize(documents)) {
  for (size_t i = 0; i < plan.inputs().size(); ++i) {
    const Port& port = plan.inputs()[i];
    std::vector<double> values;
    for (const Document& document : documents.first(plan.IsQueryInput(i) ? 1 : documents.size())) {
      const std::vector<double> cells = document[i].ToDoubles();
      for (const int64_t cell : ListValidCells(port, document)) values.push_back(cells[cell]);
    }
    void* elements = AllocateGuardedBuffer(values.size() * GetElementBytes(port.element));
    EncodeElements(port.element, values, static_cast<std::byte*>(elements));
    inputs_.push_back(elements);
  }
  for (const Port& port : plan.outputs()) {
    outputs_.push_back(
        AllocateGuardedBuffer(count_ * CountCells(port.shape) * GetElementBytes(port.element)));
  }
}

void* Batch::AllocateGuardedBuffer(size_t bytes) {
  const size_t page = getpagesize();
  const size_t usable = RoundUp(static_cast<int64_t>(bytes), static_cast<int64_t>(page));
  auto* start = static_cast<std::byte*>(
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED || mprotect(start + usable, page, PROT_NONE) != 0) {
    ThrowError(ErrorCode::kOutOfMemory, "cannot map {} bytes and a guard page", usable);
  }
  memory_.emplace_back(start, [=](void* memory) { munmap(memory, usable + page); });
  return start + usable - bytes;
}

std::optional<Failure> Batch::Score(Scorer& scorer) const {
  if (const auto failure = scorer.SetQuery(inputs_)) return failure;
  return scorer.Score(count_, inputs_, outputs_);
}

std::vector<Document> Batch::DecodeResults() const {
  std::vector<Document> results(count_, Document(outputs_.size()));
  // The size outputs come last, and are needed first.
  for (size_t i = outputs_.size(); i-- > 0;) {
    const Port& port = plan_.outputs()[i];
    const auto* elements = static_cast<const std::byte*>(outputs_[i]);
    for (Document& result : results) {
      const std::vector<int64_t> cells = ListValidCells(port, result);
      std::vector<double> values(cells.size());
      DecodeElements(port.element, elements, values);
      elements += values.size() * GetElementBytes(port.element);
      std::vector<double> padded(CountCells(port.shape), kNan);
      for (size_t j = 0; j < cells.size(); ++j) padded[cells[j]] = values[j];
      result[i] = Array::FromValues(CellType::kDouble, port.shape, padded);
    }
  }
  return results;
}

std::string CompareWithReference(const Program& program, std::span<const Document> documents,
                                 double tolerance) {
  std::vector<Document> expected;
  for (const Document& document : documents) {
    expected.push_back(Evaluate(program, document));
    for (size_t i = 0; i < program.outputs.size(); ++i) {
      FillPaddingWithNan(program.outputs[i].port, expected.back(), i);
    }
  }
  const auto is_close = [&](double a, double b) { return IsClose(a, b, tolerance); };
  for (const SimdTarget simd : GetSupportedSimdTargets()) {
    const Plan plan(program, {.simd = simd});
    Scorer scorer(plan);
    if (plan.HasRuntimeSizes()) ScoreNanDocument(program, plan, scorer, documents[0]);
    const std::vector<Document> batched = ScoreDocuments(plan, scorer, documents);
    for (size_t i = 0; i < documents.size(); ++i) {
      std::string mismatch = FindMismatch(batched[i], expected[i], is_close);
      if (mismatch.empty() && (i < 2 || i + 1 == documents.size())) {
        mismatch = FindMismatch(ScoreDocuments(plan, scorer, documents.subspan(i, 1))[0],
                                batched[i], IsBitIdentical);
        if (!mismatch.empty()) mismatch += " with a batch size of 1";
      }
      if (!mismatch.empty())
        return absl::StrCat(GetSimdTargetName(simd), ", document ", i, ": ", mismatch);
    }
  }
  return "";
}

std::vector<std::string> GetKernelLabels(const Program& program) {
  std::vector<std::string> kernels;
  for (const StepProfile& step : Plan(program).GetStepProfiles()) kernels.push_back(step.kernel);
  return kernels;
}

}  // namespace oi
