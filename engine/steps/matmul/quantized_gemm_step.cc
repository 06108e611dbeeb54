#include "engine/steps/matmul/quantized_gemm_step.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/math.h"
#include "engine/steps/matmul/compressed_weights.h"
#include "engine/steps/matmul/gemm_loops.h"
#include "engine/steps/matmul/gemm_partition.h"
#include "expression/expr.h"

namespace oi {
namespace {

// With fewer weights, or fewer rows or columns of them, rounding the input costs what it saves.
constexpr int64_t kMinRoundedWeightCount = 4096;
constexpr int64_t kMinRoundedDimension = 32;

// Quantising one value takes about as long as this many operations of a GEMM.
constexpr int64_t kQuantizeFlops = 16;

// One float per document.
class DocumentScalar {
 public:
  DocumentScalar(NodeId id, float fallback, StepBuilder& builder) : fallback_(fallback) {
    if (id != kNoNode)
      view_ = builder.EnsureRowMajor(builder.GetReadView(id), {}, CellType::kFloat);
  }

  bool VariesByDocument() const { return view_ && view_->document_stride != 0; }

  float GetValue(const Frame& frame, int64_t document) const {
    return view_ ? frame.GetData<const float>(*view_)[document * view_->document_stride]
                 : fallback_;
  }

 private:
  std::optional<View> view_;
  float fallback_;
};

// The parameters of an exact quantisation.
struct AffineParameters {
  AffineParameters(const QuantizedMatMulPattern& pattern, StepBuilder& builder)
      : divisor(pattern.divisor, 1, builder),
        shift(pattern.shift, 0, builder),
        zero_point(pattern.zero_point, 0, builder),
        scale(pattern.scale, 1, builder),
        low(static_cast<float>(pattern.low)),
        high(static_cast<float>(pattern.high)) {}

  bool VariesByDocument() const {
    return divisor.VariesByDocument() || shift.VariesByDocument() ||
           zero_point.VariesByDocument() || scale.VariesByDocument();
  }

  AffineQuantization GetValues(const Frame& frame, int64_t document) const {
    return {divisor.GetValue(frame, document),    shift.GetValue(frame, document), low, high,
            zero_point.GetValue(frame, document), scale.GetValue(frame, document)};
  }

  DocumentScalar divisor;
  DocumentScalar shift;
  DocumentScalar zero_point;
  DocumentScalar scale;
  float low;
  float high;
};

struct IntegerOperands {
  QuantizedGemmKernels kernels;
  NodeId x = kNoNode;
  std::optional<AffineParameters> affine;  // If unset, each row is rounded with its own scale.
  std::shared_ptr<const IntegerWeights> weights;
  std::vector<float> column_scales;
};

// Quantises all rows into scratch memory, and then multiplies them.
class QuantizedGemmStep : public Step {
 public:
  QuantizedGemmStep(IntegerOperands operands, const Node& contraction, const Epilogue& epilogue,
                    StepBuilder& builder)
      : operands_(std::move(operands)),
        k_(contraction.reduced[0]),
        columns_(contraction.shape.back()),
        row_lanes_(ComputeQuantizedRowStride(operands_.weights->format, k_)),
        x_(ReadContiguousRows(operands_.x, builder)),
        c_(builder.GetWriteView(epilogue.result)) {
    const int64_t row_count = contraction.size() / columns_;
    const Operand result{epilogue.result, MakeAxisRange(0, contraction.rank())};
    const Operand rows{operands_.x, MakeAxisRange(0, contraction.rank() - 1)};
    quantized_ = {.buffer = builder.AllocateScratch(builder.block_size() * row_count * row_lanes_ *
                                                    sizeof(int32_t)),
                  .document_stride = row_count * row_lanes_,
                  .strides = ComputeRowMajorStrides(
                      {contraction.shape.begin(), contraction.shape.end() - 1})};
    for (int64_t& stride : quantized_.strides) stride *= row_lanes_;

    GemmLoops loops;
    for (const int64_t size : contraction.shape) loops.emplace_back(size);
    ApplyExtent(result, 0, contraction.rank() - 1, builder, loops);
    GemmLoop documents = MakeDocumentLoop();
    SetStrides(kA, rows, quantized_, loops, documents);
    quantize_nest_ = MakeQuantizeNest(loops, documents, result, builder);
    SetStrides(kC, result, c_, loops, documents);
    epilogue_ = BindEpilogue(epilogue, loops, documents, builder);
    loops.pop_back();
    loops.insert(loops.begin(), documents);
    gemm_nest_ = MakeGemmLoopNest(loops, builder.block_size(), {});
  }

  void Run(const Frame& frame) const override {
    // Packed documents have their own parameters and row counts.
    const bool is_packed =
        frame.packed_document_count > 1 && operands_.affine && operands_.affine->VariesByDocument();
    for (const Frame& rows : is_packed
                                 ? std::span(frame.packed_documents, frame.packed_document_count)
                                 : std::span(&frame, 1)) {
      ForEachGemmBlock(quantize_nest_, {.flops_per_cell = kQuantizeFlops * k_}, rows,
                       [&](GemmBlock block) {
                         if (is_packed) {
                           block.offsets[kA] += rows.first_row * quantized_.strides[0];
                           block.offsets[kC] += rows.first_row * x_.strides[0];
                         }
                         QuantizeBlock(block, frame, rows);
                       });
    }
    ForEachGemmBlock(gemm_nest_, {columns_, operands_.kernels.panel_width, k_}, frame,
                     [&](const GemmBlock& block) { MultiplyBlock(block, frame); });
  }

 private:
  static View ReadContiguousRows(NodeId x, StepBuilder& builder) {
    const View view = builder.GetReadView(x);
    return view.cell == CellType::kFloat && view.strides.back() == 1
               ? view
               : builder.ReadRowMajor(x, CellType::kFloat);
  }

  // In the result, kA is the quantised row, kB the document of the parameters, and kC the input.
  GemmLoopNest MakeQuantizeNest(GemmLoops loops, GemmLoop documents, const Operand& result,
                                const StepBuilder& builder) const {
    SetStrides(kC, {operands_.x, result.axes}, x_, loops, documents);
    if (operands_.affine && operands_.affine->VariesByDocument()) documents.strides[kB] = 1;
    loops.pop_back();
    loops.insert(loops.begin(), documents);
    return MakeGemmLoopNest(loops, builder.block_size(), {kB});
  }

  void QuantizeBlock(const GemmBlock& block, const Frame& frame, const Frame& parameters) const {
    const QuantizeParams params{.rows = block.rows,
                                .k = k_,
                                .x = frame.GetData<const float>(x_) + block.offsets[kC],
                                .x_row_stride = quantize_nest_.rows.strides[kC],
                                .output = frame.GetData<int32_t>(quantized_) + block.offsets[kA],
                                .output_row_stride = quantize_nest_.rows.strides[kA]};
    if (!operands_.affine) return operands_.kernels.round_rows(params);
    operands_.kernels.quantize_affine(operands_.weights->format, params,
                                      operands_.affine->GetValues(parameters, block.offsets[kB]));
  }

  void MultiplyBlock(const GemmBlock& block, const Frame& frame) const {
    operands_.kernels.gemm({.rows = block.rows,
                            .columns = block.columns,
                            .a = frame.GetData<const int32_t>(quantized_) + block.offsets[kA],
                            .a_row_stride = gemm_nest_.rows.strides[kA],
                            .b = operands_.weights.get(),
                            .first_column = block.first_column,
                            .column_scales = operands_.column_scales.data(),
                            .c = frame.GetData<float>(c_) + block.offsets[kC] + block.first_column,
                            .c_row_stride = gemm_nest_.rows.strides[kC],
                            .epilogue = epilogue_.Resolve<float>(frame, gemm_nest_.rows, block)});
  }

  IntegerOperands operands_;
  int64_t k_;
  int64_t columns_;
  int64_t row_lanes_;
  View x_;
  View c_;
  View quantized_;  // Its strides are in int32 lanes.
  BoundEpilogue epilogue_;
  GemmLoopNest quantize_nest_;
  GemmLoopNest gemm_nest_;
};

void AddIntegerStep(IntegerOperands operands, NodeId contraction, const Epilogue& epilogue,
                    StepBuilder& builder) {
  const Node& node = builder.graph()[contraction];
  std::string label =
      absl::StrCat(operands.affine ? "int8" : "int16", " matmul ", node.size() / node.shape.back(),
                   "x", node.reduced[0], "x", node.shape.back());
  builder.AddStep(std::make_unique<QuantizedGemmStep>(std::move(operands), node, epilogue, builder),
                  std::move(label), 2.0 * static_cast<double>(CountCells(node.GetLoopShape())));
}

// Returns the cached result of `pack(matrix)`, which is an optional IntegerWeights.
template <typename Pack>
std::shared_ptr<const IntegerWeights> PackDenseLayer(const Array& weights, std::string_view format,
                                                     const Pack& pack, StepBuilder& builder) {
  using Result = std::optional<IntegerWeights>;
  const auto result =
      std::static_pointer_cast<const Result>(builder.PackWeights(weights, format, [&] {
        const bool is_int8 = weights.cell() == CellType::kInt8;
        const Array cells =
            weights.Decode().ConvertTo(is_int8 ? CellType::kInt8 : CellType::kFloat);
        return std::make_shared<const Result>(
            pack(WeightMatrix{cells.shape()[0], cells.shape()[1],
                              is_int8 ? static_cast<const int8_t*>(cells.data()) : nullptr,
                              is_int8 ? nullptr : static_cast<const float*>(cells.data())}));
      }));
  const Result& packed = *result;
  return {result, packed ? &*packed : nullptr};
}

std::vector<float> MakeColumnScales(const QuantizedMatMulPattern& pattern, StepBuilder& builder) {
  const int64_t columns = builder.graph()[pattern.contraction].shape.back();
  std::vector<float> scales(RoundUp(columns, pattern.kernels.panel_width), 1);
  if (pattern.column_scales == kNoNode) return scales;
  const std::vector<double> values = builder.GetConstant(pattern.column_scales).ToDoubles();
  for (int64_t j = 0; j < columns; ++j) scales[j] = static_cast<float>(values[j % values.size()]);
  return scales;
}

}  // namespace

void AddQuantizedGemmStep(const QuantizedMatMulPattern& pattern, StepBuilder& builder) {
  Array weights = GetDenseLayerWeights(pattern.weights, builder);
  std::vector<float> scales = MakeColumnScales(pattern, builder);
  if (pattern.has_scaled_weights) {
    const QuantizedWeights scaled = QuantizedWeights::Match(weights).value();
    for (int64_t j = 0; j < weights.shape()[1]; ++j) scales[j] = scaled.GetScale(0, j);
    weights = scaled.GetUnscaledWeights();
  }
  AddIntegerStep({pattern.kernels, pattern.x, AffineParameters(pattern, builder),
                  PackDenseLayer(weights, "integers", pattern.kernels.pack_integers, builder),
                  std::move(scales)},
                 pattern.contraction, pattern.epilogue, builder);
}

bool TryAddRoundedGemmStep(const MatMulPattern& pattern, StepBuilder& builder) {
  const Node& node = builder.graph()[pattern.contraction];
  const std::optional<QuantizedGemmKernels> kernels = QuantizedGemmKernels::Select(builder.simd());
  if (!kernels || node.cell != CellType::kFloat ||
      !IsDenseLayer(builder.graph(), node, pattern.a, pattern.b)) {
    return false;
  }
  const int64_t k = node.reduced[0];
  const int64_t columns = node.shape.back();
  if (std::min(k, columns) < kMinRoundedDimension || k * columns < kMinRoundedWeightCount ||
      k > QuantizedGemmKernels::kMaxK) {
    return false;
  }
  const std::shared_ptr<const IntegerWeights> weights =
      PackDenseLayer(GetDenseLayerWeights(pattern.b, builder), "rounded to int16",
                     kernels->round_weights, builder);
  if (weights == nullptr) return false;
  AddIntegerStep({*kernels, pattern.a.node, std::nullopt, weights, weights->column_scales},
                 pattern.contraction, pattern.epilogue, builder);
  return true;
}

}  // namespace oi
