// Sequences and optionals. Their structure is resolved at import, so the IR contains only tensors.
#include <algorithm>
#include <utility>

#include "operations/batch_loop.h"
#include "operations/lowering.h"

namespace oi::ops {
namespace {

// The work budget that copying one sequence item consumes, in computed cells.
constexpr int64_t kWorkPerItem = 64;

const Datum& GetFirstInput(Node& node) {
  if (!node.HasInput(0)) ThrowInvalidInput("required input 0 is missing or is an empty optional");
  return node.AllInputs()[0];
}

// If input 0 has one item for each document, returns the items stacked along axis 0.
std::optional<Value> StackBatchSequence(Node& node) {
  const Datum& sequence = GetFirstInput(node);
  if (sequence.kind != Datum::Kind::kBatchSequence) return std::nullopt;
  return StackDocuments(sequence.values[0]);
}

std::vector<Value> CopySequence(Node& node) {
  const std::vector<Value>& items = GetFirstInput(node).sequence();
  node.context().graph().budget().Consume(std::ssize(items) * kWorkPerItem);
  return items;
}

// Reads input `index` as a sequence position in [0, last]. The default is `last`.
int64_t ReadPosition(Node& node, size_t index, int64_t length, int64_t last) {
  const int64_t position = node.HasInput(index) ? node.Input(index).KnownInt() : last;
  if (position < -length || position > last || last < 0) {
    ThrowInvalidInput("position {} is out of range for a sequence of length {}", position, length);
  }
  return position < 0 ? position + length : position;
}

Value MakeScalar(Node& node, ElementType type, double number) {
  return Value::FromNumbers(node.context(), type, {}, {&number, 1});
}

DatumList SequenceEmpty(Node& node) {
  node.Ignore({"dtype"});
  return {Datum::MakeSequence({})};
}

DatumList SequenceInsert(Node& node) {
  std::vector<Value> items = CopySequence(node);
  const int64_t length = std::ssize(items);
  items.insert(items.begin() + ReadPosition(node, 2, length, length), node.Input(1));
  return {Datum::MakeSequence(std::move(items))};
}

DatumList SequenceErase(Node& node) {
  std::vector<Value> items = CopySequence(node);
  const int64_t length = std::ssize(items);
  items.erase(items.begin() + ReadPosition(node, 1, length, length - 1));
  return {Datum::MakeSequence(std::move(items))};
}

Value SequenceAt(Node& node) {
  if (const std::optional<Value> stacked = StackBatchSequence(node)) {
    return Take(*stacked, ReshapeToScalar(node.Input(1), "the position"), 0);
  }
  const std::vector<Value>& items = GetFirstInput(node).sequence();
  const Value& position = node.Input(1);
  const auto has_same_shape = [&](const Value& item) {
    return AreIdentical(item.shape(), items[0].shape());
  };
  if (!position.is_constant() && !items.empty() && std::ranges::all_of(items, has_same_shape)) {
    return Take(Stack(CopySequence(node), 0), ReshapeToScalar(position, "the position"), 0);
  }
  return items[ReadPosition(node, 1, std::ssize(items), std::ssize(items) - 1)];
}

Value SequenceLength(Node& node) {
  if (const std::optional<Value> stacked = StackBatchSequence(node)) {
    return Squeeze(stacked->MakeIntVector({stacked->size(0)}), 0);
  }
  return MakeScalar(node, ElementType::kInt64,
                    static_cast<double>(GetFirstInput(node).sequence().size()));
}

Value ConcatFromSequence(Node& node) {
  const int64_t axis = node.Int("axis");
  if (const std::optional<Value> stacked = StackBatchSequence(node)) {
    if (node.Flag("new_axis")) return MoveAxis(*stacked, 0, axis);
    const int along = Value::NormalizeAxis(axis, stacked->rank() - 1);
    return MergeAxes(MoveAxis(*stacked, 0, along), along, along + 2);
  }
  return node.Flag("new_axis") ? Stack(CopySequence(node), axis) : Concat(CopySequence(node), axis);
}

// Splits `total` into chunks of `chunk_size`. The last chunk may be smaller.
IntList ComputeChunkSizes(Node& node, int64_t total, int64_t chunk_size) {
  if (chunk_size < 1) ThrowInvalidInput("a scalar split size must be positive, got {}", chunk_size);
  ConsumeUnrollBudget(node.context(), total / chunk_size);
  IntList sizes(total / chunk_size, chunk_size);
  if (total % chunk_size != 0) sizes.push_back(total % chunk_size);
  return sizes;
}

DatumList SplitToSequence(Node& node) {
  const Value& x = node.Input(0);
  const int axis = node.Axis("axis", x, 0);
  const bool keeps_axis = node.Flag("keepdims", true);
  const std::optional<Value> split = node.OptionalInput(1);
  if (IsBatchSize(x.size(axis)) && (!split || (split->rank() == 0 && split->KnownInt() == 1))) {
    const Value item = SelectDocument(MoveAxis(x, axis, 0));
    return {Datum::MakeBatchSequence(split || keeps_axis ? Unsqueeze(item, axis) : item)};
  }
  std::vector<Value> parts =
      Split(x, axis,
            split && split->rank() > 0
                ? split->ToSizes()
                : SizeList(ComputeChunkSizes(node, x.size(axis), split ? split->KnownInt() : 1)));
  if (!split && !keeps_axis) {
    for (Value& part : parts) part = Squeeze(part, axis);
  }
  return {Datum::MakeSequence(std::move(parts))};
}

DatumList Optional(Node& node) {
  node.Ignore({"type"});
  return {node.HasInput(0) ? GetFirstInput(node) : Datum()};
}

Value OptionalHasElement(Node& node) {
  return MakeScalar(node, ElementType::kBool, node.HasInput(0) ? 1 : 0);
}

constexpr Operator kSequenceOperators[] = {
    {"ConcatFromSequence", 11, ConcatFromSequence},
    {"Optional", 15, Optional},
    {"OptionalGetElement", 15, [](Node& node) { return DatumList{GetFirstInput(node)}; }},
    {"OptionalHasElement", 15, OptionalHasElement},
    {"SequenceAt", 11, SequenceAt},
    {"SequenceConstruct", 11,
     [](Node& node) { return DatumList{Datum::MakeSequence(node.Inputs())}; }},
    {"SequenceEmpty", 11, SequenceEmpty},
    {"SequenceErase", 11, SequenceErase},
    {"SequenceInsert", 11, SequenceInsert},
    {"SequenceLength", 11, SequenceLength},
    {"SplitToSequence", 11, SplitToSequence},
};

}  // namespace

OperatorList GetSequenceOperators() { return kSequenceOperators; }

}  // namespace oi::ops
