// Small programs for the code generation tests.
#pragma once

#include <cmath>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "expression/builder.h"
#include "expression/program.h"

namespace oi {

// Builds a program. Must not be moved, since each Expr points to its graph.
struct ProgramBuilder {
  Program program;

  ProgramBuilder() { program.name = "m"; }

  Expr AddInput(const std::string& name, const Shape& shape,
                ElementType element = ElementType::kFloat, Binding binding = {}) {
    if (binding.feature.empty() && binding.columns.empty()) {
      binding.feature = absl::StrCat("attribute(", name, ")");
    }
    const Expr x = MakeInput(
        program.graph, static_cast<int>(program.inputs.size()), GetComputeCellType(element), shape,
        binding.IsPerQuery() ? Stage::kQuery : Stage::kDocument, InferRange(element));
    program.inputs.push_back({{name, element, shape}, std::move(binding), x.id()});
    return x;
  }

  Expr AddWeights(const Shape& shape) {
    std::vector<double> cells(CountCells(shape));
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = (i * 7 + program.graph.size()) % 5 - 2.0;
    return Constant(program.graph, Array::FromValues(CellType::kFloat, shape, cells));
  }

  Expr AddScalar(double value) { return Number(program.graph, value); }

  void AddOutput(const Expr& y, std::string name = "", ElementType element = ElementType::kFloat) {
    if (name.empty()) name = absl::StrCat("y", program.outputs.size());
    if (element == ElementType::kFloat && y.cell() == CellType::kDouble) {
      element = ElementType::kDouble;
    }
    program.outputs.push_back({{name, element, y.shape()}, Materialize(y).id()});
  }
};

// Samples values that expose errors in rounding, or in the handling of NaN and infinity.
inline double SampleEdgeCaseValue(std::mt19937_64& random) {
  const double numbers[] = {0, 1,    -1,  2,    0.5,  -2.5,     0.1,       0.7,        10,
                            3, -0.3, 1.5, 1e30, 0.1F, 16777217, kInfinity, -kInfinity, kNan};
  return numbers[random() % std::size(numbers)];
}

inline std::vector<Array> GenerateEdgeCaseInputs(const Program& program, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Array> inputs;
  for (const Program::Input& input : program.inputs) {
    std::vector<double> cells(CountCells(input.port.shape));
    for (double& cell : cells) {
      cell = IsFloating(input.port.element) ? SampleEdgeCaseValue(random) : random() % 13 - 6.0;
    }
    inputs.push_back(
        Array::FromValues(GetComputeCellType(input.port.element), input.port.shape, cells));
  }
  return inputs;
}

// Operators whose result is identical in every correct implementation, applied to combinations of
// literals, scalars and tensors of float and double.
inline Program GenerateRandomElementwiseProgram(uint64_t seed) {
  using enum ScalarOp;
  constexpr ScalarOp kOps[] = {
      kCast, kNeg,    kNot,    kAbs,   kFloor, kCeil,     kRound,   kIsNan,     kRelu,
      kSqrt, kAdd,    kSub,    kMul,   kDiv,   kMod,      kMin,     kMax,       kAnd,
      kOr,   kSelect, kSelect, kEqual, kLess,  kNotEqual, kGreater, kLessEqual, kGreaterEqual};
  std::mt19937_64 random(seed);
  ProgramBuilder builder;
  const std::vector<Shape> shapes = {{1, 1}, {1, 1}, {1, 3}, {50, 3}, {2, 1}};
  const Shape& shape = shapes[random() % shapes.size()];
  const auto sample_cell_type = [&] {
    return random() % 3 == 0 ? CellType::kDouble : CellType::kFloat;
  };
  const auto add_input = [&] {
    Shape input_shape = shape;
    for (int64_t& size : input_shape) size = random() % 3 == 0 ? 1 : size;
    return builder.AddInput(
        absl::StrCat("x", builder.program.inputs.size()), input_shape,
        sample_cell_type() == CellType::kDouble ? ElementType::kDouble : ElementType::kFloat);
  };
  std::vector<Expr> pool = {add_input()};
  for (int steps = 1 + static_cast<int>(random() % 6); steps > 0; --steps) {
    const ScalarOp op = kOps[random() % std::size(kOps)];
    std::vector<Expr> operands;
    while (std::ssize(operands) < GetScalarOpInfo(op).arity) {
      const uint64_t choice = random() % 4;
      operands.push_back(choice == 0   ? builder.AddScalar(SampleEdgeCaseValue(random))
                         : choice == 1 ? add_input()
                                       : pool[random() % pool.size()]);
    }
    operands[random() % operands.size()] = pool.back();
    pool.push_back(Apply(op, sample_cell_type(), operands));
  }
  const auto sample_min_or_max = [&] {
    constexpr Aggregator kAggregators[] = {Aggregator::kMax, Aggregator::kMin,
                                           Aggregator::kPropagatingMax,
                                           Aggregator::kPropagatingMin};
    return kAggregators[random() % std::size(kAggregators)];
  };
  Expr y = pool.back();
  const int axis = static_cast<int>(random() % 2);
  switch (random() % 8) {
    case 0:
      y = Reduce(sample_min_or_max(), sample_cell_type(), y, {axis});
      break;
    case 1:
      y = SortRank(y, axis, random() % 2 == 0);
      break;
    case 2:
      y = Gather(builder.AddWeights({3, 1, 1, 5}), {Unsqueeze(y, {2})});
      break;
    case 3: {
      std::vector select = {builder.AddInput("mask", {1, 3}), y,
                            builder.AddScalar(SampleEdgeCaseValue(random))};
      std::swap(select[1], select[1 + random() % 2]);
      y = Reduce(sample_min_or_max(), sample_cell_type(),
                 Apply(kSelect, sample_cell_type(), select),
                 {axis, static_cast<int>(random() % 2)});
      break;
    }
    default:
      break;
  }
  builder.AddOutput(y);
  EliminateDeadCode(builder.program);
  return std::move(builder.program);
}

// Trees with every kind of split, applied to one or two rows of four features.
inline Program GenerateRandomForestProgram(uint64_t seed) {
  std::mt19937_64 random(seed);
  auto forest = std::make_shared<Forest>();
  forest->target_count = 1 + static_cast<int32_t>(random() % 2);
  forest->sets = {{-1, 2, 3}, {0.5}, {1, kInfinity}};
  const bool has_sets = random() % 2 == 0;
  for (int count = 1 + static_cast<int>(random() % 5); count > 0; --count) {
    Forest::Tree tree{.first_target = static_cast<int32_t>(random() % forest->target_count)};
    tree.target_count = forest->target_count - tree.first_target;
    const auto add_leaf = [&] {
      const auto branch = ~static_cast<Forest::Branch>(forest->leaf_values.size());
      for (int t = 0; t < tree.target_count; ++t)
        forest->leaf_values.push_back(random() % 64 / 4.0 - 8);
      return branch;
    };
    const auto depth = static_cast<int>(random() % 40 == 0 ? 230 : random() % 5);
    tree.root = depth == 0 ? add_leaf() : static_cast<Forest::Branch>(forest->splits.size());
    for (int level = 1; level <= depth; ++level) {
      const double threshold = SampleEdgeCaseValue(random);
      Forest::Split split{
          static_cast<int32_t>(random() % 4),
          std::isnan(threshold) ? 0 : threshold,
          has_sets && random() % 3 == 0 ? static_cast<int32_t>(random() % 3) : -1,
          random() % 2 == 0,
          add_leaf(),
          level == depth ? add_leaf() : static_cast<Forest::Branch>(forest->splits.size() + 1)};
      if (random() % 2 == 0) std::swap(split.pass, split.fail);
      forest->splits.push_back(split);
    }
    forest->trees.push_back(tree);
  }
  ProgramBuilder builder;
  const ElementType element = random() % 3 == 0 ? ElementType::kDouble : ElementType::kFloat;
  const Expr x = builder.AddInput("x", {random() % 4 == 0 ? 2 : 1, 4}, element);
  builder.AddOutput(ScoreForest(GetComputeCellType(element), forest, x));
  return std::move(builder.program);
}

// A contraction with any number of batch, free and reduced axes, in any order.
inline Program GenerateRandomContractionProgram(uint64_t seed) {
  std::mt19937_64 random(seed);
  ProgramBuilder builder;
  const int rank = 3 + static_cast<int>(random() % 3);
  Shape a(rank);
  Shape b(rank);
  Axes reduced;
  for (int axis = 0; axis < rank; ++axis) {
    const uint64_t axis_kind = axis == 1 ? 0 : random() % 4;
    const auto size = static_cast<int64_t>(rank == 3 ? 6 + random() % 3 : 3 + random() % 3);
    a[axis] = axis_kind == 2 ? 1 : size;
    b[axis] = axis_kind == 3 ? 1 : size;
    if (axis_kind == 0) reduced.push_back(axis);
  }
  const Expr y = random() % 2 == 0 ? builder.AddWeights(b)
                                   : builder.AddInput("w", b, ElementType::kFloat, {"query(w)"});
  builder.AddOutput(Contract(CellType::kFloat, builder.AddInput("x", a), y, reduced));
  return std::move(builder.program);
}

}  // namespace oi
