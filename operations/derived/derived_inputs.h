// Builds the derived inputs of a Program (expression/input_transform.h).
//
// A derived input is the result of a list of host steps, which read and write numbered slots. A
// slot contains one string or one exact 64-bit integer. Reshapes, slices and concatenations are not
// steps: they are lowered as usual, and evaluating their nodes on slot numbers shows which slot
// each element of an operand comes from.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "expression/input_transform.h"
#include "expression/program.h"
#include "operations/values/value.h"

namespace oi::ops {

// The working memory for one document.
struct HostFrame {
  std::vector<uint64_t> integers;  // By slot. Signed types are sign-extended.
  std::vector<std::string> strings;
  std::vector<int64_t> occurrences;  // See HostStep::is_histogram.
  bool has_invalid_utf8 = false;
};

struct HostStep {
  ElementType type = ElementType::kInt64;
  std::vector<int> dependencies;  // The steps whose slots it reads.

  // Writes the slots from `first_slot` on, one for each cell of the result in row-major order.
  std::function<void(InputTransform::PortReader read, HostFrame& frame, int64_t first_slot)> run;

  // If set, `run` instead lists cells in HostFrame::occurrences, and each cell is its own count.
  bool is_histogram = false;
  bool is_wide = false;  // Whether an integer result may exceed 2^53.

  // DerivedInputs sets these.
  int64_t first_slot = 0;
  int64_t cell_count = 0;
};

// The slots that contain the elements of a value.
struct HostOperand {
  Array slots;  // In the shape of the value's storage.
  std::vector<int> steps;
  Stage stage = Stage::kConstant;
  bool is_wide = false;

  // Returns the slots in row-major order, after broadcasting to `shape`.
  IntList BroadcastSlots(const Shape& shape) const;
};

class DerivedInputs {
 public:
  // `inputs` are all other inputs of the program.
  DerivedInputs(Context& context, std::vector<Program::Input> inputs);

  // Declares that the 64-bit integers of input `index` may exceed 2^53.
  void MarkWideInput(int index) { wide_inputs_.push_back(index); }

  bool empty() const { return wide_inputs_.empty() && entries_.empty(); }

  // Whether `x` only rearranges elements of inputs, of which one may exceed 2^53.
  bool IsWide(const Value& x) const;

  // Whether `x` only rearranges elements of inputs, of which one is derived.
  bool IsDerived(const Value& x) const;

  // Returns nullopt unless `x` only rearranges elements of string or integer inputs, which may be
  // derived, and which are either all per query or all per document.
  std::optional<HostOperand> FindOperand(const Value& x);

  HostOperand AddConstant(const Shape& shape, std::vector<uint64_t> integers, bool is_wide);

  // Returns the result of `step`, as a new input with `layout`.
  Value AddInput(HostStep step, const TensorLayout& layout, Stage stage, const ValueRange& range);

  // Returns the node that each derived input computes.
  std::vector<OriginId> GetOrigins() const;

  // Appends the derived inputs to `program`, whose outputs and checks must be complete. An input
  // that nothing reads becomes empty. If that applies to all, none is appended.
  void AppendInputs(Program& program) const;

 private:
  struct Entry {
    int step = 0;
    Shape shape;
    NodeId node = kNoNode;
    Stage stage = Stage::kDocument;
    OriginId origin = kNoOrigin;
  };

  // Returns the input nodes that `x` rearranges, or an empty list if it computes anything.
  std::vector<NodeId> FindSources(const Value& x) const;
  bool IsWideInput(int index) const;
  std::optional<int> FindOrAddInputStep(int index);
  int AddStep(HostStep step, int64_t cell_count);
  std::shared_ptr<const InputTransform> MakeTransform(int result_step) const;

  Context& context_;
  std::vector<Program::Input> inputs_;
  std::vector<int> wide_inputs_;
  std::vector<std::shared_ptr<const HostStep>> steps_;
  std::map<int, int> load_steps_;  // By input index.
  std::vector<Entry> entries_;
  int64_t slot_count_ = 1;  // Slot 0 is unused, because a gather yields 0 for an invalid index.
};

}  // namespace oi::ops
