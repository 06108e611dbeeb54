#include "test/support/random_program.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>

#include "absl/strings/str_cat.h"
#include "base/math.h"
#include "expression/builder.h"

namespace oi {
namespace {

using enum ScalarOp;

Array GenerateRandomArray(std::mt19937_64& random, CellType cell, const Shape& shape, double unit) {
  std::vector<double> values(CountCells(shape));
  for (double& value : values) value = unit * (static_cast<double>(random() % 9) - 4);
  return Array::FromValues(cell, shape, values);
}

class ProgramGenerator {
 public:
  explicit ProgramGenerator(uint64_t seed) : random_(seed) { program_.name = "random"; }

  Program Generate() && {
    pool_.push_back(AddInput(SampleShape()));
    for (int operation_count = 2 + SampleBelow(10); operation_count > 0; --operation_count) {
      const Expr next = AddRandomOperation(SampleExistingValue());
      if (next.size() <= 4000 && next.rank() <= 5) pool_.push_back(next);
    }
    for (const Expr& value : {pool_.back(), SampleExistingValue()}) {
      const bool is_double = value.cell() == CellType::kDouble;
      const Port port{absl::StrCat("y", program_.outputs.size()),
                      is_double ? ElementType::kDouble : ElementType::kFloat, value.shape()};
      program_.outputs.push_back({port, Materialize(value).id()});
    }
    EliminateDeadCode(program_);
    return std::move(program_);
  }

 private:
  int SampleBelow(int64_t bound) { return static_cast<int>(random_() % bound); }

  template <typename T>
  T SampleChoice(std::initializer_list<T> choices) {
    return choices.begin()[SampleBelow(std::ssize(choices))];
  }

  Shape SampleShape() {
    Shape shape(1 + SampleBelow(3));
    for (int64_t& size : shape) size = SampleChoice({1, 2, 3, 4, 5, 8, 17});
    return shape;
  }

  Expr SampleExistingValue() {
    return SampleBelow(2) == 0 ? pool_.back() : pool_[SampleBelow(std::ssize(pool_))];
  }
  Expr MakeScalar(double value) { return Number(program_.graph, value); }

  Expr AddInput(const Shape& shape) {
    const auto index = static_cast<int>(program_.inputs.size());
    const std::string name = absl::StrCat("x", index);
    const ElementType element = SampleBelow(4) > 0
                                    ? ElementType::kFloat
                                    : SampleChoice({ElementType::kDouble, ElementType::kInt64});
    const bool per_query = index > 0 && SampleBelow(3) == 0;
    const Expr input = MakeInput(program_.graph, index, GetComputeCellType(element), shape,
                                 per_query ? Stage::kQuery : Stage::kDocument, InferRange(element));
    program_.inputs.push_back({{name, element, shape},
                               {absl::StrCat(per_query ? "query(" : "attribute(", name, ")")},
                               input.id()});
    return input;
  }

  // Returns a value that broadcasts to `shape`, and often has exactly that shape.
  Expr SampleBroadcastableValue(Shape shape) {
    if (const Expr existing = SampleExistingValue();
        existing.size() == CountCells(shape) && SampleBelow(2) == 0)
      return Reshape(existing, shape);
    for (int64_t& size : shape) size = SampleBelow(5) == 0 ? 1 : size;
    return SampleBelow(2) == 0
               ? AddInput(shape)
               : Constant(program_.graph,
                          GenerateRandomArray(random_, CellType::kFloat, shape, 0.5));
  }

  // Maps `x` to a small multiple of 0.5, so that no later sum or product rounds.
  Expr WrapToExactRange(const Expr& x) {
    const Expr halves = Apply(kFloor, x.cell(), {Apply(kMul, x.cell(), {x, MakeScalar(2)})});
    return Apply(kMul, x.cell(),
                 {Apply(kMod, x.cell(), {halves, MakeScalar(17)}), MakeScalar(0.5)});
  }

  Expr AddElementwise(const Expr& x) {
    const Expr y = SampleBroadcastableValue(x.shape());
    const CellType cell = PromoteCellTypes(x.cell(), y.cell());
    switch (SampleBelow(4)) {
      case 0:
        return Apply(SampleChoice({kNeg, kAbs, kFloor, kCeil, kRound, kRelu, kNot, kCast}),
                     SampleChoice({cell, CellType::kFloat}), {x});
      case 1:
        return Apply(kSelect, cell,
                     {Apply(kLess, cell, {SampleBroadcastableValue(x.shape()), x}), x, y});
      case 2:
        return WrapToExactRange(Apply(kMul, cell, {x, y}));
      default:
        return Apply(SampleChoice({kAdd, kSub, kMin, kMax, kEqual, kGreaterEqual, kAnd, kOr}), cell,
                     SampleBelow(2) == 0 ? std::vector{x, y} : std::vector{y, x});
    }
  }

  Expr AddReshape(const Expr& x) {
    Shape shape;
    int64_t remaining_cells = x.size();
    for (int attempt = 0; attempt < 3; ++attempt) {
      if (const int64_t size = SampleChoice({1, 2, 3, 4, 5, 6, 17}); remaining_cells % size == 0) {
        shape.push_back(size);
        remaining_cells /= size;
      }
    }
    shape.insert(shape.begin() + SampleBelow(std::ssize(shape) + 1), remaining_cells);
    return Reshape(x, shape);
  }

  Expr AddRandomOperation(const Expr& x) {
    const int axis = SampleBelow(x.rank());
    const int64_t size = x.size(axis);
    Shape shape = x.shape();
    switch (SampleBelow(13)) {
      case 0:
        return MoveAxis(x, axis, SampleBelow(x.rank()));
      case 1:
        return AddReshape(x);
      case 2: {
        const int64_t step = SampleChoice({1, 1, 2, -1});
        const int64_t start = SampleBelow(size);
        return Slice(x, axis, start,
                     1 + SampleBelow(step < 0 ? start + 1 : CeilDiv(size - start, step)), step);
      }
      case 3:
        return WrapToExactRange(
            Reduce(SampleChoice({Aggregator::kSum, Aggregator::kMax, Aggregator::kMin,
                                 Aggregator::kPropagatingMax}),
                   x.cell(), x, {axis, SampleBelow(x.rank())}));
      case 4:
      case 5: {
        shape.push_back(SampleChoice({1, 3, 16, 19}));
        for (int other = 0; other < x.rank(); ++other) {
          if (other != axis && SampleBelow(4) > 0) shape[other] = 1;
        }
        const Expr y = SampleBroadcastableValue(shape);
        const Expr product =
            Contract(PromoteCellTypes(x.cell(), y.cell()), Unsqueeze(x, {x.rank()}), y, {axis});
        return WrapToExactRange(Squeeze(product, {axis}));
      }
      case 6:
        shape[axis] = SampleChoice({1, 2, 7});
        return Concat(SampleBelow(2) == 0 ? std::vector{x, SampleBroadcastableValue(shape)}
                                          : std::vector{SampleBroadcastableValue(shape), x, x},
                      axis);
      case 7: {
        shape.erase(shape.begin() + axis);
        for (int64_t& other : shape) other = SampleBelow(3) == 0 ? other : 1;
        shape.insert(shape.begin(), SampleChoice({1, 3}));
        const Expr index =
            Apply(kFloor, CellType::kDouble,
                  {Apply(kAbs, CellType::kDouble, {SampleBroadcastableValue(shape)})});
        const bool from_end = SampleBelow(2) == 0;
        return Gather(MoveAxis(x, axis, 0),
                      {from_end ? Apply(kSub, CellType::kDouble, {index, MakeScalar(1)}) : index},
                      from_end);
      }
      case 8:
        if (SampleBelow(2) == 0 && size < 20) return SortRank(x, axis, SampleBelow(2) == 0);
        shape.insert(shape.begin(), 2);
        return Broadcast(x, shape);
      default:
        return AddElementwise(x);
    }
  }

  std::mt19937_64 random_;
  Program program_;
  std::vector<Expr> pool_;
};

}  // namespace

Program GenerateRandomProgram(uint64_t seed) { return ProgramGenerator(seed).Generate(); }

std::vector<Array> GenerateRandomInputs(const Program& program, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Array> inputs;
  for (const Program::Input& input : program.inputs) {
    const Port& port = input.port;
    inputs.push_back(GenerateRandomArray(random, GetComputeCellType(port.element), port.shape,
                                         IsFloating(port.element) ? 0.5 : 1));
  }
  return inputs;
}

uint64_t GetSeedCount(uint64_t default_count) {
  const char* count = std::getenv("ONNX_IMPORT_SEEDS");
  return count == nullptr ? default_count : std::stoull(count);
}

std::string FormatProgram(const Program& program) {
  std::string text;
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    absl::StrAppend(&text, ToString(program.graph, id), "\n");
  }
  for (const NodeId root : program.GetRoots()) absl::StrAppend(&text, "root %", root, "\n");
  return text;
}

}  // namespace oi
