#include "engine/steps/io_steps.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <tuple>
#include <utility>

#include "engine/fusion/group_compiler.h"
#include "engine/kernels/input_conversion.h"
#include "engine/loop_scales.h"
#include "engine/scorer.h"
#include "engine/steps/derived_input.h"
#include "engine/steps/fallback_steps.h"
#include "engine/steps/port_layout.h"

namespace oi {
namespace {

bool IsCellType(ElementType element) {
  return element == ElementType::kFloat || element == ElementType::kDouble;
}

std::optional<View> ViewBufferAsCells(BufferId buffer, const Port& port, const Node& node) {
  if (!IsCellType(port.element) || !port.size_ports.empty() || port.transform != nullptr)
    return std::nullopt;
  return View{buffer, GetComputeCellType(port.element), 0, node.size(),
              ComputeRowMajorStrides(node.shape)};
}

class DecodeStep final : public Step {
 public:
  DecodeStep(int input, const Port& port, const Node& node, View result, SimdTarget simd)
      : input_(input),
        element_(port.element),
        layout_(port, GetInputBufferId(0)),
        cell_(node.cell),
        size_(node.size()),
        element_bytes_(static_cast<int64_t>(GetElementBytes(element_))),
        cell_bytes_(static_cast<int64_t>(GetCellBytes(result.cell))),
        result_(std::move(result)) {
    // The conversion kernel does not round, so `cell_` must represent every element exactly.
    const bool is_exact = cell_ == GetComputeCellType(element_) ||
                          (cell_ == CellType::kInt8 && element_ == ElementType::kInt8) ||
                          (cell_ == CellType::kBFloat16 && element_ == ElementType::kBFloat16);
    if (is_exact) kernel_ = SelectConversionKernel(simd, element_);
    is_copy_ = is_exact && IsCellType(element_);
  }

  void Run(const Frame& frame) const override {
    const std::byte* elements = frame.buffers[GetInputBufferId(input_)];
    std::byte* cells = frame.buffers[result_.buffer] + result_.offset * cell_bytes_;
    if (!layout_.is_static()) {
      return layout_.ForEachRun(frame.buffers, [&](int64_t element, int64_t cell, int64_t count) {
        if (!Decode(elements + element * element_bytes_, count, cells + cell * cell_bytes_)) {
          ReportFailure(frame, {0, Failure::Kind::kInexactInteger, input_});
        }
      });
    }
    if (result_.document_stride == size_ && Decode(elements, frame.document_count * size_, cells))
      return;
    for (int64_t i = 0; i < frame.document_count; ++i) {
      if (!Decode(elements + i * size_ * element_bytes_, size_,
                  cells + i * result_.document_stride * cell_bytes_)) {
        ReportFailure(frame, {i, Failure::Kind::kInexactInteger, input_});
      }
    }
  }

 private:
  bool Decode(const std::byte* elements, int64_t count, std::byte* cells) const {
    if (is_copy_) {
      std::memcpy(cells, elements, count * cell_bytes_);
      return true;
    }
    return kernel_ != nullptr ? kernel_(elements, count, cells)
                              : DecodeGeneric(elements, count, cells);
  }

  bool DecodeGeneric(const std::byte* elements, int64_t count, std::byte* cells) const {
    const bool may_round = element_ == ElementType::kInt64 || element_ == ElementType::kUint64;
    std::array<double, 64> chunk;
    bool is_exact = true;
    for (int64_t start = 0; start < count; start += std::ssize(chunk)) {
      const std::span values(chunk.data(), std::min(std::ssize(chunk), count - start));
      DecodeElements(element_, elements + start * element_bytes_, values);
      for (double& value : values) {
        is_exact &= !may_round || std::fabs(value) <= kMaxExactInteger;
        if (cell_ != result_.cell) value = RoundToCell(cell_, value);
      }
      StoreCells(result_.cell, values, cells, start, 1);
    }
    return is_exact;
  }

  int input_;
  ElementType element_;
  PortLayout layout_;
  CellType cell_;
  int64_t size_;
  int64_t element_bytes_;
  int64_t cell_bytes_;
  View result_;
  ConversionKernel kernel_ = nullptr;
  bool is_copy_ = false;
};

template <typename Cell>
class CheckStep final : public Step {
 public:
  CheckStep(int check, const RangeAssertion& bounds, const Shape& shape, const Extents& extents,
            View values, SimdTarget simd)
      : check_(check),
        low_(bounds.low),
        high_(bounds.high),
        values_(std::move(values)),
        range_check_kernel_(SelectRangeCheckKernel(simd, values_.cell)) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      outer_.push_back({scales_.AddLoop(shape[axis], extents[axis]), {values_.strides[axis]}});
    }
    outer_ = MergeLoops(std::move(outer_));
    row_ = TakeInnermostLoop(outer_, 1).count;
  }

  void Run(const Frame& frame) const override {
    LoopScales::Values scales;
    scales_.Evaluate(frame, scales);
    const int64_t length = row_.Resolve(scales);
    const Cell* values = frame.GetData<const Cell>(values_);
    if (outer_.empty() && (frame.document_count == 1 || values_.document_stride == length) &&
        FindViolation(values, frame.document_count * length) == nullptr) {
      return;
    }
    for (int64_t document = 0; document < frame.document_count; ++document) {
      const std::array start = {values + document * values_.document_stride};
      ForEachIteration(outer_, scales, start, [&](const auto& row) {
        if (const Cell* value = FindViolation(row[0], length)) {
          ReportFailure(frame, {document, Failure::Kind::kCheck, check_, *value});
        }
      });
    }
  }

 private:
  // Returns the first cell that is out of range, or null.
  const Cell* FindViolation(const Cell* values, int64_t count) const {
    constexpr int64_t kMinVectorizedCount = 8;
    if (count >= kMinVectorizedCount &&
        range_check_kernel_(reinterpret_cast<const std::byte*>(values), count, low_, high_)) {
      return nullptr;
    }
    for (int64_t i = 0; i < count; ++i) {
      if (!(values[i] >= low_ && values[i] <= high_)) return values + i;
    }
    return nullptr;
  }

  int check_;
  double low_;
  double high_;
  View values_;
  RangeCheckKernel range_check_kernel_;
  LoopScales scales_;
  LoopNest outer_;
  TripCount row_;
};

template <typename Cell>
class EncodeStep final : public Step {
 public:
  EncodeStep(BufferId output, ElementType element, PortLayout layout, const Node& node, View values)
      : output_(output),
        element_(element),
        layout_(std::move(layout)),
        is_copy_(IsCellType(element) && GetComputeCellType(element) == values.cell),
        is_bounded_int64_(element == ElementType::kInt64 && node.range.IsWithin(-0x1p62, 0x1p62)),
        size_(node.size()),
        element_bytes_(static_cast<int64_t>(GetElementBytes(element))),
        values_(std::move(values)) {}

  void Run(const Frame& frame) const override {
    if (!layout_.is_static()) {
      return layout_.ForEachRun(frame.buffers, [&](int64_t element, int64_t cell, int64_t count) {
        Encode(frame.GetData<const Cell>(values_) + cell, count,
               frame.buffers[output_] + element * element_bytes_);
      });
    }
    const int64_t documents_per_call = values_.document_stride == size_ ? frame.document_count : 1;
    for (int64_t i = 0; i < frame.document_count; i += documents_per_call) {
      Encode(frame.GetData<const Cell>(values_) + i * values_.document_stride,
             documents_per_call * size_, frame.buffers[output_] + i * size_ * element_bytes_);
    }
  }

 private:
  void Encode(const Cell* cells, int64_t count, std::byte* elements) const {
    if (is_copy_) {
      std::memcpy(elements, cells, count * sizeof(Cell));
      return;
    }
    if (is_bounded_int64_) {
      // After a failed check, a cell may be outside the inferred range of its node.
      std::transform(cells, cells + count, reinterpret_cast<int64_t*>(elements),
                     [](Cell x) { return std::fabs(x) <= 0x1p62 ? static_cast<int64_t>(x) : 0; });
      return;
    }
    std::array<double, 64> chunk;
    for (int64_t start = 0; start < count; start += std::ssize(chunk)) {
      const std::span values(chunk.data(), std::min(std::ssize(chunk), count - start));
      std::copy_n(cells + start, values.size(), values.begin());
      EncodeElements(element_, values, elements + start * element_bytes_);
    }
  }

  BufferId output_;
  ElementType element_;
  PortLayout layout_;
  bool is_copy_;
  bool is_bounded_int64_;  // Whether the output is int64 and its range needs no clamping.
  int64_t size_;
  int64_t element_bytes_;
  View values_;
};

void BuildInput(StepBuilder& builder, const Program::Input& input, int index) {
  const Node& node = builder.graph()[input.node];
  const View result = builder.GetWriteView(input.node);
  if (const auto cells = ViewBufferAsCells(GetInputBufferId(index), input.port, node);
      cells && result.cell == node.cell) {
    AddCopyStep(builder, builder.stage(), {{{node.shape, result, *cells}}}, "input");
  } else {
    builder.AddStep(std::make_unique<DecodeStep>(index, input.port, node, result, builder.simd()),
                    "input", 0);
  }
}

void BuildOutput(StepBuilder& builder, const PlanningContext& context, int index) {
  const Program& program = context.program;
  const Program::Output& output = program.outputs[index];
  const Node& node = program.graph[output.node];
  const BufferId buffer = GetOutputBufferId(program.inputs.size(), index);
  const View values = builder.GetReadView(output.node);
  if (const auto cells = ViewBufferAsCells(buffer, output.port, node)) {
    if (IsSameMemory(*cells, values, node.shape)) return;
    return AddCopyStep(builder, Stage::kDocument, {{{node.shape, *cells, values}}}, "output");
  }
  if (output.port.element == ElementType::kString) {
    return AddStringOutputStep(builder, context, index,
                               builder.ReadRowMajor(output.node, CellType::kDouble));
  }
  const View row_major = builder.ReadRowMajor(output.node, values.cell);
  const PortLayout layout(output.port, GetOutputBufferId(program.inputs.size(), 0));
  builder.AddStep(MakeTypedStep<EncodeStep>(row_major.cell, buffer, output.port.element, layout,
                                            node, row_major),
                  "output", 0);
}

void BuildCheck(StepBuilder& builder, const Program::Check& check, int index) {
  const Node& node = builder.graph()[check.node];
  const View values = builder.GetReadView(check.node);
  const View row_major = builder.ReadRowMajor(check.node, values.cell);
  builder.AddStep(
      MakeTypedStep<CheckStep>(row_major.cell, index, check.bounds, node.shape,
                               builder.GetExtents(check.node), row_major, builder.simd()),
      "check", 0);
}

}  // namespace

void ReportFailure(const Frame& frame, Failure failure) {
  failure.document += frame.first_document;
  const auto sort_key = [](const Failure& x) { return std::tuple(x.document, x.kind, x.index); };
  if (sort_key(failure) < sort_key(*frame.failure)) *frame.failure = failure;
}

std::optional<View> GetInPlaceInputView(const Program& program, size_t input) {
  const Node& node = program.graph[program.inputs[input].node];
  const auto view = ViewBufferAsCells(GetInputBufferId(input), program.inputs[input].port, node);
  return view && view->cell == node.cell && node.stage == Stage::kDocument ? view : std::nullopt;
}

std::optional<View> GetInPlaceOutputView(const Program& program, size_t output) {
  return ViewBufferAsCells(GetOutputBufferId(program.inputs.size(), output),
                           program.outputs[output].port,
                           program.graph[program.outputs[output].node]);
}

KernelMatch MakeInputMatch(const Program& program, size_t input) {
  return {.results = {program.inputs[input].node},
          .honors_row_extent = program.inputs[input].port.transform == nullptr,
          .build = [&program, input](StepBuilder& builder) {
            if (program.inputs[input].port.transform != nullptr) {
              return AddDerivedInputStep(builder, program, static_cast<int>(input));
            }
            BuildInput(builder, program.inputs[input], static_cast<int>(input));
          }};
}

KernelMatch MakeOutputMatch(const PlanningContext& context, size_t output) {
  return {.inputs = {context.program.outputs[output].node},
          .build = [&context, output](StepBuilder& builder) {
            BuildOutput(builder, context, static_cast<int>(output));
          }};
}

KernelMatch MakeCheckMatch(const Program& program, size_t check) {
  return {.inputs = {program.checks[check].node}, .build = [&program, check](StepBuilder& builder) {
            BuildCheck(builder, program.checks[check], static_cast<int>(check));
          }};
}

}  // namespace oi
