#include "expression/verifier.h"

#include <gmock/gmock.h>

#include <functional>

#include "expression/input_ranges.h"
#include "expression/ir_dump.h"
#include "expression/rewrites.h"
#include "test/support/errors.h"
#include "test/support/text_program.h"

namespace oi {
namespace {

using testing::HasSubstr;

// Verifies a graph of the inputs %0 float[2,3] and %1 float[3], followed by `node`.
std::string VerifyThirdNode(Node node, Stage stage = Stage::kDocument) {
  Graph graph;
  graph.AddNode({.op = InputOp{0}, .shape = {2, 3}, .stage = Stage::kDocument});
  graph.AddNode({.op = InputOp{1}, .shape = {3}, .stage = Stage::kDocument});
  node.stage = stage;
  graph.AddNode(std::move(node));
  return CaptureErrorMessage([&] { VerifyGraph(graph); });
}

Node MakeUncheckedNode(Op op, Shape shape, std::vector<Operand> operands, Shape reduced = {}) {
  return {.op = std::move(op),
          .shape = std::move(shape),
          .reduced = std::move(reduced),
          .operands = std::move(operands)};
}

TEST(Verifier, RejectsMalformedNodeOfEachKind) {
  constexpr int kIndexed = Operand::kIndexed;
  const ElementwiseOp negate{ScalarOp::kNeg};
  const Operand matrix{0, {0, 1}};
  const Operand vector{1, {0}};
  const Operand indexed{1, {kIndexed}};
  const auto make_forest = [](int32_t feature, int32_t target_count) {
    return ForestOp{std::make_shared<Forest>(
        Forest{.target_count = target_count, .splits = {{.feature = feature}}})};
  };
  const std::vector<double> cells = {1, 2};
  const std::vector<std::pair<Node, std::string>> cases = {
      {MakeUncheckedNode(negate, {3}, {vector}), "no error"},
      {MakeUncheckedNode(negate, {3}, {{2, {0}}}), "operand 0 does not precede the node"},
      {MakeUncheckedNode(negate, {3, 1}, {vector}), "size 2 or more, got 1"},
      {MakeUncheckedNode(negate, {3}, {{1, {0, 1}}}), "has 1 dimensions, but maps 2"},
      {MakeUncheckedNode(negate, {3}, {{1, {1}}}), "maps to loop axis 1 of 1"},
      {MakeUncheckedNode(negate, {2, 3}, {{0, {0, 0}}}), "several dimensions to loop axis 0"},
      {MakeUncheckedNode(negate, {3, 2}, {matrix}), "has size 2, expected 3"},
      {MakeUncheckedNode(negate, {3, 2}, {vector}), "no operand maps to loop axis 1"},
      {MakeUncheckedNode(negate, {3}, {vector, vector}), "expected 1 operands, got 2"},
      {MakeUncheckedNode(negate, {}, {indexed}), "1 indexed dimensions, expected 0"},
      {MakeUncheckedNode(negate, {2}, {matrix}, {3}), "unexpected reduced axis count 1"},
      {MakeUncheckedNode(InputOp{2}, {3}, {vector}), "expected 0 operands"},
      {MakeUncheckedNode(ReduceOp{}, {3}, {vector}), "unexpected reduced axis count 0"},
      {MakeUncheckedNode(ContractOp{}, {2}, {matrix, {1, {1}}}, {3}), "no error"},
      {MakeUncheckedNode(ContractOp{}, {3}, {{0, {1, 0}}, vector}, {2}), "lacks the reduced axis"},
      {MakeUncheckedNode(StridedViewOp{2, {-1}}, {3}, {indexed}), "no error"},
      {MakeUncheckedNode(StridedViewOp{1, {-1}}, {3}, {indexed}), "offsets [-1, 1] of 3 cells"},
      {MakeUncheckedNode(StridedViewOp{1, {2}}, {2}, {indexed}), "offsets [1, 3] of 3 cells"},
      {MakeUncheckedNode(GatherOp{}, {3}, {indexed, vector}), "no error"},
      {MakeUncheckedNode(GatherOp{}, {3}, {vector, vector}), "0 indexed dimensions, expected 1"},
      {MakeUncheckedNode(ConcatOp{0, {3, 3}}, {6}, {vector, vector}), "no error"},
      {MakeUncheckedNode(ConcatOp{0, {3, 3}}, {7}, {vector, vector}), "add up to 6, not 7"},
      {MakeUncheckedNode(ConcatOp{0, {2, 4}}, {6}, {vector, vector}), "has size 3, expected 2"},
      {MakeUncheckedNode(SortRankOp{1}, {3}, {vector}), "axis 1 is not a dimension"},
      {MakeUncheckedNode(make_forest(2, 2), {2}, {indexed}), "no error"},
      {MakeUncheckedNode(make_forest(3, 1), {}, {indexed}), "reads feature 3 of 3"},
      {MakeUncheckedNode(make_forest(0, 2), {4}, {indexed}), "axis of the 2 targets"},
  };
  for (const auto& [node, expected] : cases)
    EXPECT_THAT(VerifyThirdNode(node), HasSubstr(expected));

  EXPECT_EQ(VerifyThirdNode(MakeUncheckedNode(negate, {3}, {vector}), Stage::kQuery),
            "invalid IR: %2 float[3] = - %1(0): the stage is not the latest stage of the operands");
  const ConstantOp constant{Array::FromValues(CellType::kFloat, {2}, cells)};
  EXPECT_THAT(VerifyThirdNode(MakeUncheckedNode(constant, {3}, {}), Stage::kConstant),
              HasSubstr("the value has the type float[2]"));
}

Program ParseSumProgram() {
  return ParseTestProgram("reduce(x,sum)", "double", {{"x", "tensor<float>(a[3])"}});
}

TEST(Verifier, RejectsMalformedPortsAndChecks) {
  const auto verify_after = [](const std::function<void(Program&)>& corrupt) {
    Program program = ParseSumProgram();
    corrupt(program);
    return CaptureErrorMessage([&] { Optimize(program, /*verify=*/true); });
  };
  EXPECT_EQ(verify_after([](Program&) {}), "no error");
  EXPECT_THAT(verify_after([](Program& p) { p.inputs[0].port.shape = {4}; }),
              HasSubstr(R"(input "x": the port has the shape [4], but its node has [3])"));
  EXPECT_THAT(verify_after([](Program& p) { p.inputs[0].binding.feature = "query(q)"; }),
              HasSubstr("contradicts its binding"));
  EXPECT_THAT(verify_after([](Program& p) { p.inputs[0].port.size_ports = {0}; }),
              HasSubstr("port 0 is not a size port"));
  EXPECT_THAT(verify_after([](Program& p) { p.inputs.clear(); }), HasSubstr("no input port"));
  EXPECT_THAT(verify_after([](Program& p) { p.outputs[0].node = 99; }),
              HasSubstr("node 99 does not exist"));
  EXPECT_THAT(verify_after([](Program& p) { p.checks.push_back({0, {0, kNan}}); }),
              HasSubstr("a bound is NaN"));
  EXPECT_THAT(verify_after([](Program& p) { p.checks.push_back({0, {0, 1}, 7}); }),
              HasSubstr("origin 7 does not exist"));
}

TEST(FormatIr, ListsPortsNodesChecksAndEscapedOrigins) {
  Program program;
  program.origins = {{.name = "a\nb", .op = "Gather", .version = 13}};
  program.graph.AddNode({.op = InputOp{0}, .shape = {3}, .stage = Stage::kQuery});
  program.graph.AddNode({.op = GatherOp{true},
                         .shape = {3},
                         .operands = {{0, {Operand::kIndexed}}, {0, {0}}},
                         .stage = Stage::kQuery,
                         .origin = 0});
  program.inputs = {{{"x", ElementType::kInt32, {1, 3}}, {"query(q)"}, 0}};
  program.outputs = {{{"y", ElementType::kFloat, {3}}, 1}, {{"z", ElementType::kFloat, {0}}}};
  program.checks = {{0, {-3, 2, "out of range"}, 0}};
  VerifyProgram(program);
  EXPECT_EQ(FormatIr(program), R"ir(inputs
  %0 "x" int32[1,3]                             # query(q)

nodes
  %0 float[3] = input 0                         # per query
  %1 float[3] = gather from_end %0(*) %0(0)     # per query; node "a\x0ab" (Gather-13)

checks
  %0 in [-3, 2]                                 # out of range; node "a\x0ab" (Gather-13)

outputs
  %1 "y" float[3]
  empty "z" float[0]
)ir");
}

TEST(InferCheckedInputRanges, PropagatesCheckToInput) {
  const auto infer_range = [](const std::string& checked_value) {
    Program program = ParseTestProgram(checked_value, "double", {{"x", "double"}});
    program.checks.push_back({program.outputs[0].node, {2, 10}});
    const ValueRange range = InferCheckedInputRanges(program)[0];
    return std::pair(range.low, range.high);
  };
  EXPECT_EQ(infer_range("x"), std::pair(2.0, 10.0));
  EXPECT_EQ(infer_range("2*x+4"), std::pair(-1.0, 3.0));
  EXPECT_EQ(infer_range("1-x"), std::pair(-9.0, -1.0));
  EXPECT_EQ(infer_range("fabs(x-1)"), std::pair(3.0, 11.0));
  EXPECT_EQ(infer_range("x*x"), std::pair(-kInfinity, kInfinity));
}

}  // namespace
}  // namespace oi
