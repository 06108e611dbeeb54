#include "operations/derived/derived_inputs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>
#include <utility>

#include "base/error.h"
#include "expression/builder.h"
#include "expression/evaluator.h"
#include "tensor/vespa_strings.h"

namespace oi::ops {
namespace {

using PortReader = InputTransform::PortReader;

// Slot numbers pass through nodes with float cells.
constexpr int64_t kMaxSlotCount = int64_t{1} << 24;

class StepListTransform final : public InputTransform {
 public:
  explicit StepListTransform(std::vector<std::shared_ptr<const HostStep>> steps)
      : steps_(std::move(steps)) {
    for (const auto& step : steps_) {
      if (step->is_histogram) continue;
      size_t& count = step->type == ElementType::kString ? string_count_ : integer_count_;
      count = std::max<size_t>(count, step->first_slot + step->cell_count);
    }
  }

  Status Apply(PortReader read, CellType cell, void* cells) const override {
    thread_local HostFrame frame;
    if (frame.integers.size() < integer_count_) frame.integers.resize(integer_count_);
    if (frame.strings.size() < string_count_) frame.strings.resize(string_count_);
    frame.occurrences.clear();
    frame.has_invalid_utf8 = false;
    for (const auto& step : steps_) step->run(read, frame, step->first_slot);

    bool is_exact = true;
    if (!steps_.back()->is_histogram) {
      is_exact = StoreSlots(frame, cell, cells);
    } else if (cell == CellType::kFloat) {
      StoreHistogram(frame, static_cast<float*>(cells));
    } else {
      StoreHistogram(frame, static_cast<double*>(cells));
    }
    if (frame.has_invalid_utf8) return Status::kInvalidUtf8;
    return is_exact ? Status::kOk : Status::kInexactInteger;
  }

 private:
  template <typename Cell>
  void StoreHistogram(const HostFrame& frame, Cell* cells) const {
    std::fill_n(cells, steps_.back()->cell_count, Cell{0});
    for (const int64_t index : frame.occurrences) ++cells[index];
  }

  // Returns false if an integer exceeds 2^53.
  bool StoreSlots(const HostFrame& frame, CellType cell, void* cells) const {
    const HostStep& result = *steps_.back();
    const ElementType storage_type =
        result.type == ElementType::kUint64 ? ElementType::kUint64 : ElementType::kInt64;
    bool is_exact = true;
    std::array<double, 64> chunk;
    for (int64_t start = 0; start < result.cell_count; start += std::ssize(chunk)) {
      const std::span values(chunk.data(), std::min(std::ssize(chunk), result.cell_count - start));
      const int64_t slot = result.first_slot + start;
      if (result.type == ElementType::kString) {
        for (size_t i = 0; i < values.size(); ++i) values[i] = HashString(frame.strings[slot + i]);
      } else {
        DecodeElements(storage_type, &frame.integers[slot], values);
        for (const double value : values) is_exact &= std::fabs(value) <= kMaxExactInteger;
      }
      StoreCells(cell, values, cells, start, 1);
    }
    return is_exact;
  }

  std::vector<std::shared_ptr<const HostStep>> steps_;  // The last one computes the result.
  size_t integer_count_ = 0;
  size_t string_count_ = 0;
};

// Copies input `index` to the slots of `kSlots`. Padding becomes 0 or the empty string.
template <typename Element, auto kSlots>
HostStep MakeLoadStep(int index, const Port& port) {
  const int64_t cleared_count = port.size_ports.empty() ? 0 : CountCells(port.shape);
  return {.type = port.element, .run = [=](PortReader read, HostFrame& frame, int64_t first_slot) {
            const auto slots = (frame.*kSlots).begin() + first_slot;
            std::fill_n(slots, cleared_count, Element());
            read(index, [&](const void* elements, int64_t cell, int64_t count) {
              std::copy_n(static_cast<const Element*>(elements), count, slots + cell);
            });
          }};
}

std::optional<HostStep> MakeLoadStep(int index, const Port& port) {
  switch (port.element) {
    case ElementType::kString:
      return MakeLoadStep<std::string_view, &HostFrame::strings>(index, port);
    case ElementType::kInt32:
      return MakeLoadStep<int32_t, &HostFrame::integers>(index, port);
    case ElementType::kUint32:
      return MakeLoadStep<uint32_t, &HostFrame::integers>(index, port);
    case ElementType::kInt64:
    case ElementType::kUint64:
      return MakeLoadStep<uint64_t, &HostFrame::integers>(index, port);
    default:
      return std::nullopt;
  }
}

Array MakeSlotArray(const HostStep& step, const Shape& shape) {
  std::vector<double> slots(step.cell_count);
  std::iota(slots.begin(), slots.end(), static_cast<double>(step.first_slot));
  return Array::FromValues(CellType::kDouble, shape, slots);
}

}  // namespace

IntList HostOperand::BroadcastSlots(const Shape& shape) const {
  Strides strides(shape.size(), 0);
  const size_t first_axis = shape.size() - slots.shape().size();
  for (size_t axis = 0; axis < slots.shape().size(); ++axis) {
    if (slots.shape()[axis] > 1) strides[first_axis + axis] = slots.strides()[axis];
  }
  const std::vector<double> numbers = slots.View(shape, strides).ToDoubles();
  IntList result(numbers.size());
  EncodeElements(ElementType::kInt64, numbers, result.data());
  return result;
}

DerivedInputs::DerivedInputs(Context& context, std::vector<Program::Input> inputs)
    : context_(context), inputs_(std::move(inputs)) {}

std::vector<NodeId> DerivedInputs::FindSources(const Value& x) const {
  if (x.empty() || !x.terms().empty()) return {};
  const Graph& graph = context_.graph();
  std::vector<NodeId> sources;
  std::vector<NodeId> worklist = {x.storage().id()};
  std::set<NodeId> visited;
  while (!worklist.empty()) {
    const NodeId id = worklist.back();
    worklist.pop_back();
    if (!visited.insert(id).second) continue;
    const oi::Node& node = graph[id];
    const bool is_gather = node.As<GatherOp>() != nullptr;
    if (node.As<InputOp>() != nullptr) {
      if (context_.symbols().FindBatchDependence(id)) return {};
      sources.push_back(id);
    } else if (!is_gather && node.As<StridedViewOp>() == nullptr &&
               node.As<ConcatOp>() == nullptr) {
      return {};
    }
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (!is_gather || i == 0) {
        worklist.push_back(node.operands[i].node);
      } else if (graph[node.operands[i].node].stage != Stage::kConstant) {
        return {};
      }
    }
  }
  return sources;
}

bool DerivedInputs::IsWideInput(int index) const {
  if (index < std::ssize(inputs_)) return std::ranges::contains(wide_inputs_, index);
  return steps_[entries_.at(index - inputs_.size()).step]->is_wide;
}

bool DerivedInputs::IsWide(const Value& x) const {
  return std::ranges::any_of(FindSources(x), [&](NodeId id) {
    return IsWideInput(context_.graph()[id].As<InputOp>()->index);
  });
}

bool DerivedInputs::IsDerived(const Value& x) const {
  return std::ranges::any_of(FindSources(x), [&](NodeId id) {
    return context_.graph()[id].As<InputOp>()->index >= std::ssize(inputs_);
  });
}

std::optional<int> DerivedInputs::FindOrAddInputStep(int index) {
  if (index >= std::ssize(inputs_)) {
    const int step = entries_.at(index - inputs_.size()).step;
    return steps_[step]->is_histogram ? std::nullopt : std::optional(step);
  }
  if (!load_steps_.contains(index)) {
    const Port& port = inputs_[index].port;
    std::optional<HostStep> step = MakeLoadStep(index, port);
    if (!step || port.is_size) return std::nullopt;
    load_steps_[index] = AddStep(*std::move(step), CountCells(port.shape));
  }
  return load_steps_[index];
}

std::optional<HostOperand> DerivedInputs::FindOperand(const Value& x) {
  const std::vector<NodeId> sources = FindSources(x);
  if (sources.empty()) return std::nullopt;
  Graph& graph = context_.graph();
  HostOperand operand{.stage = x.storage().stage()};
  std::vector<Array> source_slots;
  for (const NodeId id : sources) {
    const int index = graph[id].As<InputOp>()->index;
    const std::optional<int> step = FindOrAddInputStep(index);
    if (!step || graph[id].stage != operand.stage) return std::nullopt;
    graph.budget().Consume(steps_[*step]->cell_count);
    operand.steps.push_back(*step);
    operand.is_wide |= IsWideInput(index);
    source_slots.resize(std::max<size_t>(source_slots.size(), index + 1));
    source_slots[index] = MakeSlotArray(*steps_[*step], graph[id].shape);
  }
  graph.limits().Check(&Limits::computed_cells, x.storage().size());
  const NodeId root = Materialize(x.storage()).id();
  operand.slots = Evaluate(graph, {&root, 1}, source_slots)[0].Reshape(x.storage().shape());
  if (std::ranges::contains(operand.slots.ToDoubles(), 0.0)) return std::nullopt;
  return operand;
}

int DerivedInputs::AddStep(HostStep step, int64_t cell_count) {
  context_.graph().budget().Consume(cell_count);
  step.first_slot = slot_count_;
  step.cell_count = cell_count;
  slot_count_ += step.is_histogram ? 0 : cell_count;
  if (slot_count_ > kMaxSlotCount) {
    ThrowUnsupported(
        "the operations on strings and 64-bit integers have more than {} elements for each "
        "document; use smaller inputs",
        kMaxSlotCount);
  }
  steps_.push_back(std::make_shared<const HostStep>(std::move(step)));
  return static_cast<int>(steps_.size() - 1);
}

HostOperand DerivedInputs::AddConstant(const Shape& shape, std::vector<uint64_t> integers,
                                       bool is_wide) {
  const auto run = [integers = std::move(integers)](PortReader, HostFrame& frame, int64_t first) {
    std::ranges::copy(integers, frame.integers.begin() + first);
  };
  const int step = AddStep({.run = run}, CountCells(shape));
  return {MakeSlotArray(*steps_[step], shape), {step}, Stage::kConstant, is_wide};
}

Value DerivedInputs::AddInput(HostStep step, const TensorLayout& layout, Stage stage,
                              const ValueRange& range) {
  Graph& graph = context_.graph();
  const Shape shape = GetStorageShape(layout);
  graph.limits().Check(&Limits::computed_cells, CountCells(shape));
  const ElementType type = step.type;
  const Expr storage = MakeInput(graph, static_cast<int>(inputs_.size() + entries_.size()),
                                 GetComputeCellType(type), shape, stage, range);
  entries_.push_back({AddStep(std::move(step), CountCells(shape)), shape, storage.id(), stage,
                      graph.origin_tracker().current()});
  return Value(context_, storage, type).WithStorage(storage, layout);
}

std::vector<OriginId> DerivedInputs::GetOrigins() const {
  std::vector<OriginId> origins;
  for (const Entry& entry : entries_) origins.push_back(entry.origin);
  return origins;
}

std::shared_ptr<const InputTransform> DerivedInputs::MakeTransform(int result_step) const {
  std::set<int> pending = {result_step};
  std::vector<std::shared_ptr<const HostStep>> steps;
  while (!pending.empty()) {
    steps.push_back(steps_[pending.extract(std::prev(pending.end())).value()]);
    pending.insert_range(steps.back()->dependencies);
    context_.graph().budget().Consume(steps.back()->cell_count);
  }
  std::ranges::reverse(steps);
  return std::make_shared<const StepListTransform>(std::move(steps));
}

void DerivedInputs::AppendInputs(Program& program) const {
  if (entries_.empty()) return;
  const std::vector<NodeId> reachable = program.graph.FindReachable(program.GetRoots());
  const auto is_read = [&](const Entry& entry) {
    return std::ranges::binary_search(reachable, entry.node);
  };
  if (std::ranges::none_of(entries_, is_read)) return;
  // The transform of an empty input never runs.
  const auto unused = std::make_shared<const StepListTransform>(decltype(steps_)());
  for (const Entry& entry : entries_) {
    const Origin& origin = program.origins[entry.origin];
    const Port port{.name = origin.outputs.empty() ? origin.name : origin.outputs[0],
                    .element = steps_[entry.step]->type,
                    .shape = is_read(entry) ? entry.shape : Shape{0},
                    .transform = is_read(entry) ? MakeTransform(entry.step) : unused};
    const Binding binding{entry.stage == Stage::kQuery ? "query(derived)" : "attribute(derived)"};
    program.inputs.push_back({port, binding, is_read(entry) ? entry.node : kNoNode});
  }
}

}  // namespace oi::ops
