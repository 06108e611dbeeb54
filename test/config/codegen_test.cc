#include "config/codegen.h"

#include <gmock/gmock.h>
#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_replace.h"
#include "expression/dimension_solver.h"
#include "expression/parser.h"
#include "expression/printer.h"
#include "expression/rewrites.h"
#include "test/config/program_builder.h"
#include "test/support/errors.h"
#include "test/support/random_program.h"
#include "test/support/small_stack.h"
#include "test/support/text_program.h"

namespace oi {
namespace {

using enum ScalarOp;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr int kMaxBraceDepth = 3;  // The limit in the profile and `.model` grammars.
constexpr CellType kFloat = CellType::kFloat;

std::string FormatFunctions(const ExpressionModule& module) {
  std::string text;
  for (const ExpressionModule::Function& f : module.functions)
    text += f.name + " = " + f.expression + "\n";
  return text;
}

ExpressionModule EmitWithoutTypeCheck(const Program& program) {
  return EmitModuleWithDepth(program, Dialect::kProfile, {.checks_input_types = false}).module;
}

int CountOccurrences(const std::string& text, const std::string& substring) {
  int count = 0;
  for (size_t position = 0; (position = text.find(substring, position)) != std::string::npos;
       ++position)
    ++count;
  return count;
}

// Finds forms that Vespa's two engines evaluate differently, or that the config server miscompiles
// or takes too long to process.
std::vector<std::string> FindRuleViolations(const std::string& text) {
  static const RE2 kForbidden(
      R"(([*/] -?0(\.0)?([^.\d)]|$))|(\* -?0(\.0)?\))|((^|[( ])-?0(\.0)? \*))"  // Simplified to 0.
      R"(|Infinity|NaN|\^|--|-\(-|!\(?!|\}\)?\{|[^\d]\.\d|\d{19}([^.e\d]|$))"
      R"(|\b(abs|round|sign|square|softmax|argmax|cell_order)\(|:\(?-|[{,]\w+:[a-z])");
  static const RE2 kLongFraction(R"(\.\d+)");
  static const RE2 kPrimitive(R"((map|join|reduce|rename|concat|cell_cast)$)");
  std::vector<std::string> violations;
  std::string normalized = absl::StrReplaceAll(text, {{"0 / 0", "nan"}});
  RE2::GlobalReplace(&normalized, kLongFraction, ".5");
  if (RE2::PartialMatch(normalized, kForbidden)) violations.emplace_back("a forbidden form");

  struct Level {
    int nesting = 0;
    int braces = 0;
    std::string operation;  // The last infix operator since a comma.
  };
  std::vector<Level> levels(1);
  for (size_t position = 0; position < text.size(); ++position) {
    Level level = levels.back();
    if (text[position] == '(' || text[position] == '{' || text[position] == '[') {
      const size_t start = position - std::min<size_t>(position, 9);
      level.nesting += RE2::PartialMatch(text.substr(start, position - start), kPrimitive) ? 1 : 0;
      level.braces += text[position] == '{' ? 1 : 0;
      if (level.nesting > kMaxPrimitiveDepth) violations.emplace_back("nesting");
      if (level.braces > kMaxBraceDepth) violations.emplace_back("braces");
      levels.push_back({level.nesting, level.braces});
    } else if (text[position] == ')' || text[position] == '}' || text[position] == ']') {
      levels.pop_back();
    } else if (text[position] == ',') {
      levels.back().operation.clear();
    } else if (text[position] == ' ' && text[position - 1] != ',') {
      const std::string operation =
          text.substr(position + 1, text.find(' ', position + 1) - position - 1);
      const bool joins_trees = operation == "+" && levels.size() == 2 && text.starts_with("(if(");
      const bool is_associative = joins_trees || (operation == "||" && level.operation == "||");
      if (!level.operation.empty() && !is_associative) violations.emplace_back("parentheses");
      levels.back().operation = operation;
      position += operation.size() + 1;
    }
  }
  return violations;
}

void ExpectNoRuleViolations(const ExpressionModule& module) {
  for (const ExpressionModule::Function& function : module.functions) {
    EXPECT_THAT(FindRuleViolations(function.expression), IsEmpty()) << function.expression;
    EXPECT_TRUE(RE2::FullMatch(function.name, R"([A-Za-z_]\w*)")) << function.name;
  }
}

// Computes the feature depth from the identifiers in the emitted text.
int ComputeReferenceFeatureDepth(const ExpressionModule& module) {
  static const RE2 kIdentifier(R"(\b([A-Za-z_]\w*))");
  std::map<std::string, int> depths;
  for (const ExpressionModule::Function& function : module.functions) {
    int body_depth = 1;  // An input or a constant.
    re2::StringPiece remaining(function.expression);
    for (std::string identifier; RE2::FindAndConsume(&remaining, kIdentifier, &identifier);) {
      body_depth = std::max(body_depth, depths[identifier]);
    }
    depths[function.name] = body_depth + 1;
  }
  int depth = 0;
  for (const ExpressionModule::Output& output : module.outputs) {
    depth = std::max({depth, depths[output.function], depths[output.scalar_function]});
  }
  return depth;
}

// Expects the emitted expressions to evaluate exactly like the graph, in both dialects.
void ExpectSameValues(const Program& program, const std::vector<Array>& inputs) {
  const std::vector<Array> expected = Evaluate(program, inputs);
  for (const Dialect dialect : {Dialect::kProfile, Dialect::kModel}) {
    const auto [module, feature_depth] = EmitModuleWithDepth(program, dialect);
    SCOPED_TRACE(FormatProgram(program) + FormatFunctions(module));
    ExpectNoRuleViolations(module);
    EXPECT_EQ(feature_depth, ComputeReferenceFeatureDepth(module));
    const Program parsed = ParseModule(module);
    std::vector<Array> parsed_inputs;
    for (const Program::Input& input : parsed.inputs) {
      const auto has_same_name = [&](const Program::Input& x) {
        return x.port.name == input.port.name;
      };
      parsed_inputs.push_back(
          inputs[std::ranges::find_if(program.inputs, has_same_name) - program.inputs.begin()]);
    }
    const std::vector<Array> actual = Evaluate(parsed, parsed_inputs);
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_THAT(actual[i].ToDoubles(),
                  testing::Pointwise(testing::NanSensitiveDoubleNear(0), expected[i].ToDoubles()));
    }
  }
}

void ExpectSameValues(const Program& program) {
  ExpectSameValues(program, GenerateRandomInputs(program, 1));
}

void ExpectSameValuesForSeeds(uint64_t default_seed_count, Program (*make_program)(uint64_t),
                              std::vector<Array> (*make_inputs)(const Program&, uint64_t)) {
  for (uint64_t seed = 0; seed < GetSeedCount(default_seed_count) && !testing::Test::HasFailure();
       ++seed) {
    SCOPED_TRACE(seed);
    const Program program = make_program(seed);
    ExpectSameValues(program, make_inputs(program, seed));
  }
}

Expr AddDenseLayer(ProgramBuilder& builder, const Expr& x, const Expr& weights) {
  const Expr product = Contract(kFloat, Unsqueeze(x, {x.rank()}), weights, {x.rank() - 1});
  return Apply(kAdd, kFloat,
               {Squeeze(product, {x.rank() - 1}), builder.AddWeights({weights.size(1)})});
}

TEST(Codegen, PreservesValuesOfRandomPrograms) {
  ExpectSameValuesForSeeds(500, GenerateRandomProgram, GenerateRandomInputs);
}
TEST(Codegen, PreservesRoundingAndNan) {
  ExpectSameValuesForSeeds(1000, GenerateRandomElementwiseProgram, GenerateEdgeCaseInputs);
}
TEST(Codegen, PreservesValuesOfForests) {
  ExpectSameValuesForSeeds(200, GenerateRandomForestProgram, GenerateEdgeCaseInputs);
}
TEST(Codegen, PreservesValuesOfContractions) {
  ExpectSameValuesForSeeds(100, GenerateRandomContractionProgram, GenerateRandomInputs);
}

TEST(Codegen, RuleCheckerDetectsForbiddenForms) {
  for (const char* text :
       {"a - 3 - 1", "x * 0", "(x * 0) + 1", "-(-s)", "abs(x)", "t{x:i}", ".5 + .5", "t{x:(-1)}",
        "(m{x:1}){y:0}", "a{x:(b{x:(c{x:(d{x:0})})})}"}) {
    EXPECT_THAT(FindRuleViolations(text), Not(IsEmpty())) << text;
  }
}

TEST(Printer, AvoidsScalarLeftOperandOfTensorOperator) {
  const CodeFragment t = print::Feature("t", TensorType::Parse("tensor<float>(x[2])"));
  const CodeFragment s = print::Feature("s", {});
  EXPECT_EQ(print::Apply(kLess, {print::Number(1), t}).text, "(t > 1)");
  EXPECT_EQ(print::Apply(kDiv, {print::Number(1), t}).text, "join(1, t, f(a,b)(a / b))");
  EXPECT_EQ(print::Apply(kLess, {s, s}).text, "join(s, s, f(a,b)(a < b))");
  EXPECT_EQ(print::Apply(kMul, {t, print::Number(0.1)}).text, "map(t, f(a)(a * 0.1))");
  EXPECT_EQ(print::Apply(kMax, {t, s}).text, "join(t, s, f(a,b)(if(a < b, b, a)))");
}

TEST(Printer, EmitsLogicalOperatorsThatAreSafeToRewriteAsIf) {
  const CodeFragment t = print::Feature("t", TensorType::Parse("tensor<float>(x[2])"));
  const CodeFragment s = print::Feature("s", {});
  EXPECT_EQ(print::Apply(kAnd, {s, t}).text, "join(s, t, f(a,b)(a && b))");
  EXPECT_EQ(print::Apply(kOr, {s, s}).text, "(s || (s != 0))");
}

TEST(Printer, GuardsErfAgainstNan) {
  CodeFragment t = print::Feature("t", TensorType::Parse("tensor<float>(x[2])"));
  EXPECT_EQ(print::Apply(kErf, {t}).text, "map(t, f(a)(if(a == a, erf(a), a)))");
  t.maybe_nan = false;
  EXPECT_EQ(print::Apply(kErf, {t}).text, "erf(t)");
}

TEST(DimensionSolver, PrefersAffinityWithHigherWeight) {
  DimensionSolver solver;
  const int a = solver.AddDistinctVariables(2);
  const int b = solver.AddDistinctVariables(1);
  solver.AddAffinity(a, b, 1);
  solver.AddAffinity(a + 1, b, 2);
  solver.AddOrderConstraint(a + 1, a);
  EXPECT_THAT(solver.Solve(), ElementsAre(2, 1, 1));
}

TEST(DimensionSolver, BreaksOrderConstraintCycles) {
  DimensionSolver solver;
  for (int i = 0; i < 3; ++i) {
    const int first = solver.AddDistinctVariables(2);
    solver.AddOrderConstraint(first, first + 1);
  }
  for (int i = 0; i < 3; ++i) solver.AddAffinity(2 * i + 1, (2 * i + 2) % 6, 1);
  const std::vector<int> names = solver.Solve();
  for (int i = 0; i < 3; ++i) EXPECT_NE(names[2 * i], names[2 * i + 1]);
  for (int i = 0; i < 2000; ++i)
    EXPECT_LT(DimensionSolver::FormatName(i), DimensionSolver::FormatName(i + 1));
}

TEST(Codegen, EmitsMlpWithOneFunctionPerLayerAndNoRename) {
  ProgramBuilder builder;
  Expr x = builder.AddInput("x", {1, 16});
  for (const char* name : {"/layer.0/Relu", "0", "0"}) {
    x = Apply(kRelu, kFloat, {AddDenseLayer(builder, x, builder.AddWeights({16, 16}))});
    builder.program.graph.SetNameIfEmpty(x.id(), name);
  }
  builder.AddOutput(AddDenseLayer(builder, x, builder.AddWeights({16, 1})), "score");
  const ExpressionModule module = EmitWithoutTypeCheck(builder.program);
  std::vector<std::string> names;
  for (const ExpressionModule::Function& function : module.functions)
    names.push_back(function.name);
  EXPECT_THAT(names, ElementsAre("m_layer_0_Relu", "m_0", "m_0_2", "m_score", "m_score_scalar"));
  EXPECT_THAT(FormatFunctions(module), Not(HasSubstr("rename")));
  EXPECT_EQ(ToString(module.functions[3].type), "tensor<float>(d0[1],d1[1])");
  EXPECT_EQ(EmitModuleWithDepth(builder.program).feature_depth, 6);
  ExpectSameValues(builder.program);
}

TEST(Codegen, HoistsQueryStageValueIntoFunction) {
  ProgramBuilder builder;
  const Expr query = builder.AddInput("q", {8}, ElementType::kFloat, {"query(q)"});
  builder.AddOutput(
      Apply(kMul, kFloat, {Apply(kExp, kFloat, {query}), builder.AddInput("x", {8})}));
  EXPECT_EQ(FormatFunctions(EmitWithoutTypeCheck(builder.program)),
            "m_exp = exp(query(q))\nm_y0 = m_exp * attribute(x)\n");
}

TEST(Codegen, ReadsBoundTypesAndColumns) {
  ProgramBuilder builder;
  const auto add_bound_input = [&](const char* name, const char* type) {
    return builder.AddInput(name, {1, 2, 3}, ElementType::kFloat,
                            {absl::StrCat("attribute(", name, ")"), TensorType::Parse(type)});
  };
  builder.AddOutput(add_bound_input("a", "tensor<bfloat16>(x[2],y[3])"));
  builder.AddOutput(add_bound_input("b", "tensor(x[6])"));
  builder.AddOutput(
      builder.AddInput("c", {1, 2}, ElementType::kFloat, {.columns = {"bm25(t)", "d1"}}));
  builder.AddOutput(builder.AddInput("d", {1}, ElementType::kFloat, {"nativeRank"}));
  builder.AddInput("e", {1, 1}, ElementType::kString);
  const ExpressionModule module = EmitModule(builder.program);
  std::vector<std::string> inputs;
  for (const ExpressionModule::Input& x : module.inputs)
    inputs.push_back(x.feature + " " + ToString(x.type));
  EXPECT_THAT(inputs, ElementsAre("attribute(a) tensor<bfloat16>(x[2],y[3])",
                                  "attribute(b) tensor(x[6])", "bm25(t) double", "d1 double",
                                  "nativeRank double", "attribute(e) double"));
  builder.program.inputs.pop_back();
  ExpectSameValues(builder.program);

  builder.program.inputs[2].binding.columns.emplace_back("bm25(u)");
  EXPECT_EQ(CaptureErrorMessage([&] { EmitModule(builder.program); }),
            "input \"c\": expected a binding with 2 cells, got 3");
}

TEST(Codegen, FeatureOfAnotherTypeFailsTypeCheck) {
  for (const Shape& shape : std::vector<Shape>{{}, {1}, {4}, {1, 4}, {1, 1}, {2, 2}}) {
    ProgramBuilder builder;
    const Expr x = builder.AddInput("x", shape);
    builder.AddOutput(Reduce(Aggregator::kSum, kFloat, x, MakeAxisRange(0, x.rank())));
    ExpressionModule module = EmitModule(builder.program);
    const TensorType expected = module.inputs[0].type;
    for (const char* type : {"double", "tensor<float>(d0[1])", "tensor<float>(d0[4])",
                             "tensor<float>(x[4])", "tensor<float>(d0[1],d1[4])",
                             "tensor<float>(d0[2],d1[4])", "tensor<float>(d0[4],x[1])"}) {
      module.inputs[0].type = TensorType::Parse(type);
      module.inputs[0].port.shape = module.inputs[0].type.shape();
      EXPECT_EQ(CaptureErrorMessage([&] { ParseModule(module); }) == "no error",
                module.inputs[0].type == expected)
          << ToString(shape) << " " << type;
    }
  }
}

TEST(Codegen, TreatsAttributeOutputAsScalar) {
  ProgramBuilder builder;
  builder.AddOutput(builder.AddInput("x", {1, 1}, ElementType::kFloat, {"attribute(tags).count"}));
  EXPECT_TRUE(EmitModule(builder.program).inputs[0].type.is_scalar());
}

TEST(Codegen, RejectsFeatureWithConflictingTypes) {
  ProgramBuilder builder;
  builder.AddOutput(builder.AddInput("a", {2}, ElementType::kFloat, {"query(q)"}));
  builder.AddOutput(builder.AddInput("b", {1, 2}, ElementType::kFloat, {"query(q)"}));
  EXPECT_THAT(CaptureErrorMessage([&] { EmitModule(builder.program); }),
              HasSubstr("input \"b\" reads query(q) as"));
}

TEST(Codegen, ReservesNameOfBoundConstant) {
  ProgramBuilder builder;
  const Expr weights = builder.AddWeights({8});
  builder.program.graph.SetNameIfEmpty(weights.id(), "w");
  const Expr x = builder.AddInput("x", {8}, ElementType::kFloat, {"constant(m_w)"});
  builder.AddOutput(Apply(kSub, kFloat, {x, weights}));
  EXPECT_EQ(FormatFunctions(EmitWithoutTypeCheck(builder.program)),
            "m_y0 = constant(m_w) - constant(m_w_2)\n");
}

TEST(Codegen, OutputCellTypesMatchOnnxFeature) {
  ProgramBuilder builder;
  const Expr ids = builder.AddInput("ids", {2, 1, 1, 1, 1, 1, 1, 1, 1, 3, 2}, ElementType::kInt64);
  builder.AddOutput(ids, "wide", ElementType::kInt64);
  builder.AddOutput(Apply(kMod, CellType::kDouble, {ids, builder.AddScalar(5)}), "small",
                    ElementType::kInt64);
  builder.AddOutput(Slice(ids, 0, 0, 0), "empty");
  const ExpressionModule module = EmitModule(builder.program);
  EXPECT_EQ(module.functions.end()[-2].type.cell(), CellType::kDouble);
  EXPECT_EQ(module.functions.back().type.cell(), kFloat);
  EXPECT_EQ(module.outputs[2].function, "");
  ExpectSameValues(builder.program);
}

TEST(Codegen, PreservesChecks) {
  ProgramBuilder builder;
  const Expr x = builder.AddInput("x", {2});
  builder.AddOutput(x);
  builder.program.checks.push_back({Apply(kNeg, kFloat, {x}).id(), {0, 1, "out of range"}});
  const Program parsed = ParseModule(EmitModule(builder.program));
  const std::vector inputs = {Array::FromValues(kFloat, {2}, std::vector{-1.0, -2.0})};
  EXPECT_THAT(CaptureErrorMessage([&] { Evaluate(parsed, inputs); }),
              HasSubstr("out of range: 2 is not in [0, 1]"));
}

TEST(Codegen, GuardsMaxAgainstNanExceptInSoftmax) {
  for (const bool is_softmax : {true, false}) {
    ProgramBuilder builder;
    const Expr x = builder.AddInput("x", {3, 4});
    const Expr shifted =
        Apply(kSub, kFloat, {x, Reduce(Aggregator::kPropagatingMax, kFloat, x, {1})});
    const Expr e = Apply(kExp, kFloat, {shifted});
    builder.AddOutput(
        Apply(kDiv, kFloat, {e, Reduce(Aggregator::kSum, kFloat, e, {is_softmax ? 1 : 0})}));
    EXPECT_EQ(CountOccurrences(FormatFunctions(EmitModule(builder.program)), "isNan"),
              is_softmax ? 0 : 1);
  }
}

TEST(Codegen, EmitsMaxSimMaskAsAddition) {
  ProgramBuilder builder;
  const Expr scores =
      Contract(kFloat, builder.AddInput("q", {8, 1, 4}), builder.AddInput("d", {1, 20, 4}), {2});
  const Expr masked =
      Apply(kSelect, kFloat, {builder.AddInput("mask", {20, 1}), scores, builder.AddScalar(-1)});
  builder.AddOutput(Reduce(Aggregator::kMax, kFloat, masked, {1}));
  EXPECT_THAT(FormatFunctions(EmitModule(builder.program)), Not(HasSubstr("join")));
  ExpectSameValues(builder.program);
}

// The engine's MaxSim kernel requires that the emitted idiom is one reduction again.
TEST(Codegen, PropagatingMinMaxParsesAsOneReduction) {
  for (const Aggregator aggregator : {Aggregator::kPropagatingMax, Aggregator::kPropagatingMin}) {
    for (const int64_t key_count : {3, 20}) {
      for (const int unmasked_branch : {0, 1, 2}) {
        for (const Axes& axes : std::vector<Axes>{{1}, {0, 1}}) {
          ProgramBuilder builder;
          Expr x = builder.AddInput("x", {8, key_count});
          if (unmasked_branch > 0) {
            std::vector select = {builder.AddInput("mask", {key_count}), x, builder.AddScalar(-1)};
            std::swap(select[1], select[unmasked_branch]);
            x = Apply(kSelect, kFloat, select);
          }
          builder.AddOutput(Reduce(aggregator, kFloat, x, axes));
          for (uint64_t seed = 0; seed < 3; ++seed) {
            ExpectSameValues(builder.program, GenerateEdgeCaseInputs(builder.program, seed));
          }
          ExpectSameValues(builder.program);

          Program parsed = ParseModule(EmitModule(builder.program));
          Optimize(parsed);
          std::vector<Aggregator> aggregators;
          for (const Node* node : FindNodes<ReduceOp>(parsed)) {
            if (node->GetLoopShape().size() == 2)
              aggregators.push_back(node->As<ReduceOp>()->aggregator);
          }
          EXPECT_THAT(aggregators, ElementsAre(aggregator)) << FormatProgram(parsed);
        }
      }
    }
  }
}

TEST(Codegen, EmitsForestAsSumOfTreesWithFloatThresholds) {
  auto forest = std::make_shared<Forest>();
  forest->trees = {{0}, {1}, {~4}};
  forest->splits = {{1, 0.1, -1, false, ~0, ~1}, {0, 2, -1, true, ~2, ~3}};
  forest->leaf_values = {1, 2, 3, -4, 5};
  ProgramBuilder builder;
  builder.AddOutput(ScoreForest(kFloat, forest, builder.AddInput("x", {1, 2})));
  EXPECT_THAT(FormatFunctions(EmitModule(builder.program)),
              HasSubstr("= (if(m_x_1 < 0.10000000149011612, 1, 2) + if(!(m_x_0 >= 2), 3, -4))\n"));
  EXPECT_TRUE(ShouldUseFastForest(builder.program));
}

TEST(Codegen, TreeSplitIntoFunctionsParsesAsOneForest) {
  constexpr int kDepth = 450;
  auto forest = std::make_shared<Forest>();
  forest->trees = {{0}};
  forest->sets = {{-1, 0.5}};
  forest->leaf_values = {-1};
  for (int level = 1; level <= kDepth; ++level) {
    forest->splits.push_back({level % 2, level / 128.0 - 2, level % 150 == 0 ? 0 : -1, false,
                              ~level, level == kDepth ? ~0 : level});
    forest->leaf_values.push_back(level);
  }
  ProgramBuilder builder;
  builder.AddOutput(ScoreForest(kFloat, forest, builder.AddInput("x", {1, 2})));
  const ExpressionModule module = EmitModule(builder.program);
  EXPECT_THAT(FormatFunctions(module), HasSubstr("branch_4"));
  const Program parsed = ParseModule(module);
  const std::vector<const Node*> forests = FindNodes<ForestOp>(parsed);
  ASSERT_EQ(forests.size(), 1);
  EXPECT_EQ(forests[0]->As<ForestOp>()->forest->splits.size(), kDepth);
  for (int seed = 0; seed < 10; ++seed) {
    ExpectSameValues(builder.program, GenerateRandomInputs(builder.program, seed));
  }
}

TEST(Codegen, HundredStepLstmIsWithinFeatureDepthLimit) {
  ProgramBuilder builder;
  const Expr inputs = builder.AddInput("x", {100, 32});
  const Expr weights = builder.AddWeights({8, 32});
  Expr h = builder.AddInput("h", {1, 8});
  Expr c = h;
  std::vector<Expr> steps;
  for (int step = 0; step < 100; ++step) {
    const Expr gates =
        Apply(kAdd, kFloat, {AddDenseLayer(builder, h, weights), Slice(inputs, 0, step, 1)});
    const auto gate = [&](ScalarOp op, int i) {
      return Apply(op, kFloat, {Slice(gates, 1, 8 * i, 8)});
    };
    c = Apply(kAdd, kFloat,
              {Apply(kMul, kFloat, {gate(kSigmoid, 0), c}),
               Apply(kMul, kFloat, {gate(kSigmoid, 1), gate(kTanh, 2)})});
    steps.push_back(h = Apply(kMul, kFloat, {gate(kSigmoid, 3), Apply(kTanh, kFloat, {c})}));
  }
  builder.AddOutput(Concat(steps, 0));
  EXPECT_LT(EmitModuleWithDepth(builder.program).feature_depth, kMaxFeatureDepth);
  ExpectSameValues(builder.program);
}

TEST(Codegen, EmitsLongChainOnSmallStack) {
  ProgramBuilder builder;
  Expr x = builder.AddInput("x", {4});
  for (int i = 0; i < 100'000; ++i)
    x = Apply(kSin, kFloat, {Apply(kAdd, kFloat, {x, builder.AddScalar(1)})});
  builder.AddOutput(x);
  ExpressionModule module;
  RunOnSmallStack([&] { module = EmitModule(builder.program); });
  EXPECT_EQ(CountOccurrences(FormatFunctions(module), "sin("), 100'000);
}

TEST(Codegen, EnforcesEmittedBytesLimit) {
  ProgramBuilder builder;
  builder.program.graph = Graph({.emitted_bytes = 10});
  builder.AddOutput(Apply(kExp, kFloat, {builder.AddInput("x", {4})}));
  EXPECT_THAT(CaptureErrorMessage([&] { EmitModule(builder.program); }),
              HasSubstr(R"(Options::limits = {{"emitted_bytes", )"));
}

TEST(Codegen, ModelDialectDeclaresUsedInputsWithValidNames) {
  ProgramBuilder builder;
  builder.AddInput("unread", {2});
  for (const char* name : {"0", "sum", "a/b", "a:b", "expression"})
    builder.AddOutput(builder.AddInput(name, {2}));
  std::vector<std::string> features;
  for (const ExpressionModule::Input& x : EmitModule(builder.program, Dialect::kModel).inputs)
    features.push_back(x.feature);
  EXPECT_THAT(features, ElementsAre("_0", "sum_2", "a_b", "a_b_2", "expression_2"));
}

}  // namespace
}  // namespace oi
