#include "expression/parser.h"

#include <gmock/gmock.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "base/strings.h"
#include "expression/features.h"
#include "tensor/vespa_strings.h"
#include "test/support/errors.h"
#include "test/support/random_program.h"
#include "test/support/small_stack.h"
#include "test/support/text_program.h"

namespace oi {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using Inputs = std::map<std::string, Tensor>;

// Like EvaluateExpression, but with run-time inputs, which the builder cannot fold.
Array EvaluateAsModule(const std::string& text, const TensorType& type, const Inputs& inputs) {
  FeatureTypes types;
  std::vector<Array> cells;
  for (const auto& [feature, tensor] : inputs) {
    types[feature] = ToString(tensor.type);
    cells.push_back(tensor.cells);
  }
  return Evaluate(ParseTestProgram(text, ToString(type), types), cells)[0];
}

const Inputs& GetDefaultInputs() {
  static const Inputs kInputs = {
      {"s", ParseLiteral("2")},
      {"t", ParseLiteral("tensor<float>(a[3]):[1,-2,0.5]")},
      {"m", ParseLiteral("tensor(a[3],b[2]):[[1,2],[3,4],[5,6]]")},
      {"bm25(title)", ParseLiteral("7")},
      {"match(a,\"x ) y\").weight.0", ParseLiteral("9")},
  };
  return kInputs;
}

TEST(Parser, MatchesVespaSemantics) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"2*7%4 + 2^3^2 - s - 1", "511"},
      {"-s^2 + (!s >= 3) + (1 || 0 && 0) + (1 + s in [3, -1])", "6"},
      {"true + false + 1e1 + 2.5E-1", "11.25"},
      {R"("a\x62\n" == 'ab\n')", "1"},
      {"if (0/0, 1, 2, 0.3) + max(1, 0/0) + fmod(-7, 3)", "1"},
      {R"(bm25( title ) * match(a, "x ) y").weight.0)", "63"},
      {"rankingExpression(s) + s()", "4"},
      {"t * 0.2 == 0.1", "tensor<float>(a[3]):[0,0,1]"},
      {"map(t * 0.2, f(v)(v == 0.1))", "tensor<float>(a[3]):[0,0,0]"},
      {"t in [1, 0.5]", "tensor<float>(a[3]):[1,0,1]"},
      {"join(t, m{a:0}, f(x, y)(x * y))", "tensor(a[3],b[2]):[[1,2],[-2,-4],[0.5,1]]"},
      {"merge(t, t + 1, f(x, y)(y))", "tensor<float>(a[3]):[2,-1,1.5]"},
      {"reduce(m, avg, a) + reduce(m, count) + reduce(m, median)", "tensor(b[2]):[12.5,13.5]"},
      {"rename(m, (a, b), (b, a))", "tensor(a[2],b[3]):[[1,3,5],[2,4,6]]"},
      {"concat(m, t, b)", "tensor(a[3],b[3]):[[1,2,1],[3,4,-2],[5,6,0.5]]"},
      {"cell_cast(t * 100, int8)", "tensor<int8>(a[3]):[100,56,50]"},
      {"cell_order(-m, max)", "tensor(a[3],b[2]):[[0,1],[2,3],[4,5]]"},
      {"map_subspaces(m, f(v)(reduce(v * v, sum, b)))", "tensor(a[3]):[5,25,61]"},
      {"m{a:(s - 0.1)}", "tensor(b[2]):[3,4]"},
      {"m{a:(s + 1), b:1} + -m{b:(1), a:'0'}", "-2"},
      {"if (s > 1, t, t * 2)", "tensor<float>(a[3]):[1,-2,0.5]"},
      {"tensor(s[3])(s * t{a:(2 - s)})", "tensor(s[3]):[0,-2,2]"},
      {"tensor(y[2], x[2]):[[1, s], [3]]", "tensor(x[2],y[2]):[[1,3],[2,0]]"},
      {"tensor(x[2], y[2]):{{y:0, x:1}:s, {x:0, y:1}:5}", "tensor(x[2],y[2]):[[0,5],[2,0]]"},
      // Tensors inside a lambda or generate body, which vary per cell.
      {"map(t, f(u)(join(u, u + 1, f(u, v)(u * v))))", "tensor<float>(a[3]):[2,2,0.75]"},
      {"tensor(i[2])(reduce(m{b:(i)} * t, sum))", "tensor(i[2]):[-2.5,-3]"},
      {"tensor(i[2])(reduce(tensor(j[3])(i * 10 + j), max))", "tensor(i[2]):[2,12]"},
      {"tensor(i[3])(concat(t, i, a){a:(i + 1)})", "tensor(i[3]):[-2,0.5,2]"},
      {"tensor(i[2])(reduce(map(t + i, f(v)(v * v)), sum))", "tensor(i[2]):[5.25,7.25]"},
      {"tensor(i[2])(cell_order(t * (i - 0.5), max){a:0})", "tensor(i[2]):[2,0]"},
      {"map(t, f(v)(tensor(k[2]):[v, 7]{k:(v < 0)}))", "tensor<float>(a[3]):[1,7,0.5]"},
  };
  for (const auto& [text, expected] : cases) {
    const Tensor result = EvaluateExpression(text, GetDefaultInputs());
    EXPECT_EQ(ToLiteral(result), expected) << text;
    EXPECT_EQ(EvaluateAsModule(text, result.type, GetDefaultInputs()).ToDoubles(),
              result.cells.ToDoubles())
        << text;
  }
}

TEST(Parser, ReportsErrorLocationAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "column 1, at the end: expected a value"},
      {"1 + * 2", R"(column 5, at "* 2": expected a value)"},
      {"(1 +\n  2 3)", R"x(line 2, column 5, at "3)": expected an operator)x"},
      {"(1", R"x(column 3, at the end: expected ")")x"},
      {"1)", "expected an operator or the end"},
      {"1e+", "exponent"},
      {"'a", "unterminated string"},
      {R"('\q')", "expected one of"},
      {"max(1)", "expected 2, got 1"},
      {"s + bm25(titel)", R"x(column 5, at "bm25(titel)": "bm25(titel)" is not an input)x"},
      {"bm25(titel)", R"x(did you mean "bm25(title)")x"},
      {"softmax(t, a)", "softmax is supported only by Vespa's Java engine"},
      {"t + tensor(a[2])(0)", "column 3"},
      {"map(t, f(v)(v + s))", "a lambda can refer only to its own parameters"},
      {"join(t, t, f(v)(v))", "expected 2 (one for each tensor), got 1"},
      {"reduce(t, total)", R"(unknown aggregator "total")"},
      {"reduce(t, sum, a, a)", R"(duplicate name "a")"},
      {"if (s, t, m)", "the same type"},
      {"t{a:3}", "index 3 is out of range"},
      {"t{a:(-1)}", "out of range"},
      {"t{a:(t)}", "an index must be a scalar"},
      {"tensor(i[2])(t)", "the body must be a scalar"},
      {"tensor(i[2]):[1, 2, 3]", "index 2 is out of range"},
      {"tensor(k{}):{a:1}", "only dense tensors"},
      {"t{a:news}", "only dense tensors"},
      {"filter_subspaces(t, f(v)(v))", "only dense tensors"},
      {"tensor(i[100000], j[100000])(i)", "computed_cells"},
      {std::string(201, '(') + "1" + std::string(201, ')'), "expression_nesting"},
  };
  for (const auto& [text, expected] : cases) {
    EXPECT_THAT(CaptureErrorMessage([&] { EvaluateExpression(text, GetDefaultInputs()); }),
                HasSubstr(expected));
  }
}

TEST(Parser, RoundTripsLiterals) {
  const std::string text = "tensor<float>(a[2],b[2]):[[NaN,-Infinity],[-0,0.25]]";
  EXPECT_EQ(ToLiteral(ParseLiteral(text)), text);
}

// Vespa sums floats in float, and calls the float versions of its functions.
void ExpectNear(const Array& actual, const Tensor& expected, bool has_floats) {
  const std::vector<double> actual_cells = actual.ToDoubles();
  const std::vector<double> expected_cells = expected.cells.ToDoubles();
  ASSERT_EQ(actual_cells.size(), expected_cells.size());
  for (size_t i = 0; i < actual_cells.size(); ++i) {
    if (actual_cells[i] == expected_cells[i] ||
        (std::isnan(actual_cells[i]) && std::isnan(expected_cells[i])))
      continue;
    EXPECT_NEAR(actual_cells[i], expected_cells[i],
                (has_floats ? 3e-7 : 1e-14) * std::max(1.0, std::fabs(actual_cells[i])));
  }
}

TEST(Parser, MatchesRecordedVespaResults) {
  std::ifstream file(ONNX_IMPORT_SHARED_DIR "/vespa-cases.jsonl");
  if (!file) GTEST_SKIP() << "missing directory " ONNX_IMPORT_SHARED_DIR;
  for (std::string line; std::getline(file, line);) {
    const auto recorded = nlohmann::json::parse(line);
    const std::string text = recorded["expr"];
    SCOPED_TRACE(text);
    Inputs inputs;
    for (const auto& [name, value] : recorded["inputs"].items()) {
      inputs[name] = ParseLiteral(value.is_string() ? value.get<std::string>() : value.dump());
    }
    Tensor result;
    const std::string error =
        CaptureErrorMessage([&] { result = EvaluateExpression(text, inputs); });
    EXPECT_EQ(error != "no error", recorded.contains("error")) << error;
    if (error != "no error" || recorded.contains("error")) continue;
    const Tensor expected = ParseLiteral(recorded["result"].get<std::string>());
    EXPECT_EQ(ToString(result.type), ToString(expected.type));
    const bool has_floats = line.find("tensor<") != std::string::npos;
    ExpectNear(result.cells, expected, has_floats);
    ExpectNear(EvaluateAsModule(text, result.type, inputs), expected, has_floats);
  }
}

TEST(Parser, LowersReshapesToViews) {
  const FeatureTypes x = {{"x", "tensor<float>(a[4],b[6],c[5])"}};
  const std::vector<std::array<std::string, 2>> cases = {
      {"tensor<float>(i[24],j[5])", "(x{a:(i/6), b:(i%6), c:(j)})"},
      {"tensor<float>(i[6],j[20])", "(x{a:(j%4), b:(i), c:(j/4)})"},
      {"tensor<float>(i[8],j[15])", "(x{a:((j*8+i)/30), b:((j*8+i)/5%6), c:((j*8+i)%5)})"},
      {"tensor<float>(i[3],j[2])", "(x{a:(i+j), b:(5-2*i), c:3})"},
  };
  for (const auto& [type, body] : cases) {
    const Program program = ParseTestProgram(type + body, type, x);
    EXPECT_THAT(FindNodes<GatherOp>(program), IsEmpty()) << body;
    // An index that depends on an input never becomes a view.
    std::string dynamic_body = body;
    for (size_t position = 0;
         (position = dynamic_body.find(":(", position)) != std::string::npos;) {
      dynamic_body.insert(position += 2, "0*x{a:0,b:0,c:0}+");
    }
    const std::vector<Array> inputs = GenerateRandomInputs(program, 1);
    EXPECT_EQ(Evaluate(program, inputs)[0].ToDoubles(),
              Evaluate(ParseTestProgram(type + dynamic_body, type, x), inputs)[0].ToDoubles());
  }
}

// With `defeat_forest_matching`, each leaf adds `0*s`, so that the parser does not recognize the
// tree.
std::string GenerateRandomTree(std::mt19937& random, int depth, const std::string& peek,
                               bool defeat_forest_matching) {
  const std::string number = DoubleToString(static_cast<double>(random() % 7) / 2 - 1.5);
  if (depth == 0) return defeat_forest_matching ? "(" + number + "+0*s)" : number;
  const std::string x = absl::StrCat("x{", peek, "b:", random() % 4, "}");
  const std::array<std::string, 12> conditions = {
      "reduce(isNan(" + x + "),sum)<" + number,
      "if(isNan(" + x + "),1," + x + ") in [0," + number + "]",
      x + "<" + number,
      x + "<=" + number,
      x + ">" + number,
      number + ">=" + x,
      "!(" + x + ">=" + number + ")",
      x + "==" + number,
      x + "!=" + number,
      "isNan(" + x + ")",
      x + " in [1," + number + "]",
      "!(" + x + " in [0])"};
  const std::string& condition = conditions[random() % conditions.size()];
  const std::string true_branch =
      GenerateRandomTree(random, depth - 1, peek, defeat_forest_matching);
  return "if(" + condition + "," + true_branch + "," +
         GenerateRandomTree(random, depth - 1, peek, defeat_forest_matching) + ")";
}

TEST(Parser, LowersTreeSumToOneForestOverPeekedTensor) {
  for (uint64_t seed = 0; seed < GetSeedCount(30); ++seed) {
    const bool is_batched = seed % 2 == 0;
    const auto program = [&](bool defeat_forest_matching) {
      std::mt19937 random(seed);
      std::string sum = "0.5";
      for (int tree = 0; tree < 4; ++tree) {
        sum += "+" + GenerateRandomTree(random, 3, is_batched ? "a:(i)," : "a:1,",
                                        defeat_forest_matching);
      }
      return ParseTestProgram(is_batched ? "tensor(i[3])(" + sum + ")" : sum,
                              is_batched ? "tensor(i[3])" : "double",
                              {{"s", "double"}, {"x", "tensor<float>(a[3],b[4])"}});
    };
    const Program forest = program(false);
    ASSERT_THAT(FindNodes<ForestOp>(forest), SizeIs(1));
    EXPECT_LE(forest.graph.size(), 4) << FormatProgram(forest);
    std::vector<Array> inputs = GenerateRandomInputs(forest, seed);
    std::vector<double> cells = inputs[1].ToDoubles();
    cells[seed % cells.size()] = kNan;
    inputs[1] = Array::FromValues(CellType::kFloat, {3, 4}, cells);
    EXPECT_EQ(Evaluate(forest, inputs)[0].ToDoubles(),
              Evaluate(program(true), inputs)[0].ToDoubles());
  }
}

TEST(ParseModule, PreservesPortsChecksAndOrigins) {
  ExpressionModule module{
      .name = "m", .origins = {{.name = "lookup", .op = "Gather"}}, .strings = {"news"}};
  const Port row{"row", ElementType::kFloat, {1, 2}};
  const TensorType flat = TensorType::Parse("tensor<float>(k[2])");
  module.inputs = {{row, "bm25(body)", {}, 1},
                   {{"q", ElementType::kFloat, {1, 2}}, "query(q)", flat},
                   {row, "age", {}, 0}};
  module.constants = {{"m_w", ParseLiteral("tensor<float>(k[2]):[10,100]")}};
  module.functions = {
      {"scaled", {"v", "age"}, {}, "v * age"},
      {"m_hidden", {}, flat, "scaled(query(q), constant(m_w))", {0}},
      {"score", {}, {}, "reduce(m_hidden() + rankingExpression(m_hidden), sum) + scaled(age, 2)"},
      {"index", {}, {}, "bm25(body)"}};
  module.outputs = {{{"y", ElementType::kFloat, {1, 1}}, "score"}};
  module.checks = {{"index", {0, 5, "index too large"}, 0}};

  const Program program = ParseModule(module);
  EXPECT_THAT(program.inputs[0].binding.columns, ElementsAre("age", "bm25(body)"));
  EXPECT_EQ(program.inputs[1].binding.type, flat);
  EXPECT_EQ(program.strings.at(HashString("news")), "news");
  const Node& hidden = *FindNodes<ElementwiseOp>(program)[0];
  EXPECT_EQ(std::tuple(hidden.name, hidden.origin, hidden.stage),
            std::tuple("hidden", 0, Stage::kQuery));
  const auto score = [&](const char* cells) {
    const std::array inputs = {ParseLiteral(cells).cells, ParseLiteral("tensor(k[2]):[1,2]").cells};
    return Evaluate(program, inputs)[0].LoadCell(0);
  };
  EXPECT_EQ(score("tensor(k[2]):[3,4]"), 426);
  EXPECT_THAT(CaptureErrorMessage([&] { score("tensor(k[2]):[3,6]"); }),
              HasSubstr("\"lookup\" (Gather): index too large"));

  const auto capture_error_after = [&](auto mutate) {
    ExpressionModule mutated = module;
    mutate(mutated);
    return CaptureErrorMessage([&] { ParseModule(mutated); });
  };
  EXPECT_THAT(capture_error_after([](ExpressionModule& m) { m.inputs.pop_back(); }),
              HasSubstr("expected exactly 1 column"));
  EXPECT_THAT(capture_error_after([](ExpressionModule& m) { m.checks[0].origin = 1; }),
              HasSubstr("origin index 1 is out of range"));
  EXPECT_THAT(capture_error_after([](ExpressionModule& m) { m.functions[0].name = "pow"; }),
              HasSubstr("conflicts with a built-in Vespa function"));
  EXPECT_THAT(capture_error_after([](ExpressionModule& m) { m.functions[1].type = {}; }),
              HasSubstr("the declared type is"));
  EXPECT_THAT(
      capture_error_after([](ExpressionModule& m) { m.functions[0].expression = "scaled(v, 1)"; }),
      HasSubstr(R"(in function "scaled": column 1)"));
}

TEST(ParseModule, MapsDimensionsAboveD9ToAxesByNumber) {
  const Shape shape = {1, 1, 2, 1, 1, 1, 1, 1, 1, 1, 3};
  const TensorType type = TensorType::FromShape(CellType::kFloat, shape);
  ExpressionModule module{.inputs = {{{"x", ElementType::kFloat, shape}, "x", type}},
                          .functions = {{"y", {}, type, "x * 0 + x{d2:1}"}},
                          .outputs = {{{"y", ElementType::kFloat, shape}, "y"}}};
  const std::array inputs = {ParseLiteral("tensor(k[6])(k)").cells};
  EXPECT_THAT(Evaluate(ParseModule(module), inputs)[0].ToDoubles(), ElementsAre(3, 4, 5, 3, 4, 5));
}

TEST(ParseModule, UsesBoundedStackForLongOrDeepExpressions) {
  constexpr int kLength = 20'000;
  ExpressionModule module = MakeModuleWithInputs({{"s", "double"}});
  module.functions = {{"f0", {"v"}, {}, "v"}, {"g0", {"v"}, {}, "v"}};
  std::string sum = "s";
  std::string tree;
  for (int i = 1; i <= kLength; ++i) {
    module.functions.push_back(
        {absl::StrCat("f", i), {"v"}, {}, absl::StrCat("f", i - 1, "(v)+1")});
    sum += "- -1^1";
    absl::StrAppend(&tree, "if(s<", i, ",", i, ",");
  }
  // Without memoization, the number of calls would double at each level.
  for (int i = 1; i <= 60; ++i) {
    module.functions.push_back(
        {absl::StrCat("g", i), {"v"}, {}, absl::StrCat("(g", i - 1, "(v)+g", i - 1, "(v))/2")});
  }
  // A tree that another tree calls must not be copied without bound either.
  module.functions.push_back({.name = "h0", .expression = "if(s<0,1,2)"});
  for (int i = 1; i <= 200; ++i) {
    module.functions.push_back(
        {.name = absl::StrCat("h", i),
         .expression = absl::StrCat("if(s<", i, ",h", i - 1, ",h", i - 1, ")")});
  }
  AddOutput(module, "h200");
  AddOutput(module, absl::StrCat("f", kLength, "(s)"));
  AddOutput(module, sum);
  AddOutput(module, tree + "0" + std::string(kLength, ')'));
  AddOutput(module, std::string(kLength, '-') + "g60(s)");
  RunOnSmallStack([&] {
    std::vector<double> scores;
    for (const Array& output : Evaluate(ParseModule(module), {{ParseLiteral("5000").cells}})) {
      scores.push_back(output.LoadCell(0));
    }
    EXPECT_THAT(scores, ElementsAre(2, 5000 + kLength, 5000 + kLength, 5001, 5000));
  });
}

TEST(Features, AcceptsOnlyFeaturesThatVespaParsesVerbatim) {
  EXPECT_EQ(NormalizeFeature(" closeness( field, e ) "), "closeness(field,e)");
  EXPECT_EQ(NormalizeFeature("mine()"), "mine");
  EXPECT_EQ(NormalizeFeature("rankingExpression(mine)"), "mine");
  for (const char* text : {"count", "random(1).match", "term(0).weight", "attribute(a.b)"}) {
    EXPECT_EQ(NormalizeFeature(text), text);
  }
  for (const char* text : {"true", "rankingExpression(false)", "xgboost", "exp(x)", "sum(x)",
                           "query(007)", "query(1e5)", "attribute(a-b)", "a+b", "7"}) {
    EXPECT_THAT(CaptureErrorMessage([&] { NormalizeFeature(text); }), HasSubstr("rank feature"))
        << text;
  }
}

}  // namespace
}  // namespace oi
