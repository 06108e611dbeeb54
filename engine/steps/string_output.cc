// String outputs. The program represents strings by their hashes.
#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "engine/planner/step_builder.h"
#include "engine/scorer.h"
#include "engine/steps/io_steps.h"
#include "engine/steps/port_layout.h"
#include "tensor/vespa_strings.h"

namespace oi {
namespace {

// A buffer of std::string_view.
struct StringBuffer {
  BufferId buffer = 0;
  PortLayout layout;
  int64_t document_stride = 0;
};

class CopyStringsStep final : public Step {
 public:
  CopyStringsStep(StringBuffer from, BufferId to, int64_t capacity)
      : from_(std::move(from)), to_(to), capacity_(capacity) {}

  void Run(const Frame& frame) const override {
    std::string_view* to = frame.GetData<std::string_view>(to_);
    std::fill(std::copy_n(frame.GetData<const std::string_view>(from_.buffer),
                          from_.layout.CountElements(frame.buffers), to),
              to + capacity_, std::string_view());
  }

 private:
  StringBuffer from_;
  BufferId to_;
  int64_t capacity_;
};

// Maps each hash back to a string, searching the model's strings first and then the inputs.
class StringOutputStep final : public Step {
 public:
  StringOutputStep(const Program& program, int output, View hashes,
                   std::vector<StringBuffer> inputs)
      : output_(output),
        buffer_(GetOutputBufferId(program.inputs.size(), output)),
        layout_(program.outputs[output].port, GetOutputBufferId(program.inputs.size(), 0)),
        hashes_(std::move(hashes)),
        model_strings_(program.strings),
        inputs_(std::move(inputs)) {}

  void Run(const Frame& frame) const override {
    std::string_view* strings = frame.GetData<std::string_view>(buffer_);
    for (int64_t document = 0; document < frame.document_count; ++document) {
      const double* hashes =
          frame.GetData<const double>(hashes_) + document * hashes_.document_stride;
      layout_.ForEachRun(frame.buffers, [&](int64_t element, int64_t cell, int64_t count) {
        for (int64_t i = 0; i < count; ++i) {
          const std::optional<std::string_view> found =
              FindString(frame, document, element + i, hashes[cell + i]);
          if (!found) {
            return ReportFailure(frame, {document, Failure::Kind::kUnknownString, output_});
          }
          *strings++ = *found;
        }
      });
    }
  }

 private:
  // A string forwarded from an input usually keeps its `index`, so the search starts there.
  std::optional<std::string_view> FindString(const Frame& frame, int64_t document, int64_t index,
                                             double hash) const {
    if (const auto found = model_strings_.find(hash);
        found != model_strings_.end() && found->first == hash) {
      return found->second;
    }
    for (const StringBuffer& input : inputs_) {
      const auto* strings =
          frame.GetData<const std::string_view>(input.buffer) + document * input.document_stride;
      const int64_t count = input.layout.CountElements(frame.buffers);
      for (int64_t i = 0; i < count; ++i) {
        const std::string_view text = strings[(index + i) % count];
        if (HashString(text) == hash) return text;
      }
    }
    return std::nullopt;
  }

  int output_;
  BufferId buffer_;
  PortLayout layout_;
  View hashes_;
  std::map<double, std::string> model_strings_;
  std::vector<StringBuffer> inputs_;
};

std::vector<StringBuffer> CollectStringInputs(StepBuilder& builder,
                                              const PlanningContext& context) {
  std::vector<StringBuffer> buffers;
  for (size_t i = 0; i < context.program.inputs.size(); ++i) {
    const Program::Input& input = context.program.inputs[i];
    if (input.port.element != ElementType::kString || input.node == kNoNode) continue;
    if (input.port.is_internal()) continue;
    if (context.uses.users(input.node).empty() && !context.uses.IsRoot(input.node)) continue;
    const Node& node = context.graph()[input.node];
    StringBuffer strings{GetInputBufferId(i), PortLayout(input.port, GetInputBufferId(0)),
                         node.size()};
    if (node.stage != Stage::kDocument) {
      const BufferId copy =
          builder.AllocateScratch(node.size() * sizeof(std::string_view), Stage::kQuery);
      builder.AddStep(std::make_unique<CopyStringsStep>(strings, copy, node.size()), "input", 0,
                      Stage::kQuery);
      strings = {copy, PortLayout({.shape = node.shape}, 0), 0};
    }
    buffers.push_back(strings);
  }
  return buffers;
}

}  // namespace

void AddStringOutputStep(StepBuilder& builder, const PlanningContext& context, int output,
                         const View& hashes) {
  builder.AddStep(std::make_unique<StringOutputStep>(context.program, output, hashes,
                                                     CollectStringInputs(builder, context)),
                  "output", 0);
}

}  // namespace oi
