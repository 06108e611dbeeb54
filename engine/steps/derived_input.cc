#include "engine/steps/derived_input.h"

#include <memory>
#include <utility>
#include <vector>

#include "engine/scorer.h"
#include "engine/steps/io_steps.h"
#include "engine/steps/port_layout.h"
#include "expression/input_transform.h"

namespace oi {
namespace {

class DerivedInputStep final : public Step {
 public:
  DerivedInputStep(const Program& program, int input, View result)
      : input_(input),
        transform_(program.inputs[input].port.transform),
        result_(std::move(result)) {
    for (const Program::Input& source : program.inputs) {
      if (source.port.is_internal()) break;
      sources_.push_back({PortLayout(source.port, GetInputBufferId(0)),
                          static_cast<int64_t>(GetElementBytes(source.port.element))});
    }
  }

  void Run(const Frame& frame) const override {
    const auto cell_bytes = static_cast<int64_t>(GetCellBytes(result_.cell));
    for (int64_t document = 0; document < frame.document_count; ++document) {
      // With run-time sizes, a frame has one document.
      const auto read = [&](int port, InputTransform::RunVisitor visit) {
        const auto& [layout, element_bytes] = sources_[port];
        const std::byte* elements = frame.buffers[GetInputBufferId(port)] +
                                    document * layout.CountElements(frame.buffers) * element_bytes;
        layout.ForEachRun(frame.buffers, [&](int64_t element, int64_t cell, int64_t count) {
          visit(elements + element * element_bytes, cell, count);
        });
      };
      const int64_t offset = result_.offset + document * result_.document_stride;
      const InputTransform::Status status = transform_->Apply(
          read, result_.cell, frame.buffers[result_.buffer] + offset * cell_bytes);
      if (status == InputTransform::Status::kOk) continue;
      const bool is_text = status == InputTransform::Status::kInvalidUtf8;
      ReportFailure(
          frame, {document, is_text ? Failure::Kind::kInvalidUtf8 : Failure::Kind::kInexactInteger,
                  input_});
    }
  }

 private:
  struct Source {
    PortLayout layout;
    int64_t element_bytes = 0;
  };

  int input_;
  std::shared_ptr<const InputTransform> transform_;
  View result_;
  std::vector<Source> sources_;
};

}  // namespace

void AddDerivedInputStep(StepBuilder& builder, const Program& program, int input) {
  const View result = builder.GetWriteView(program.inputs[input].node);
  builder.AddStep(std::make_unique<DerivedInputStep>(program, input, result), "derived input", 0);
}

}  // namespace oi
