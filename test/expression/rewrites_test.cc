#include "expression/rewrites.h"

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>

#include "absl/strings/str_replace.h"
#include "expression/builder.h"
#include "test/support/errors.h"
#include "test/support/random_program.h"
#include "test/support/text_program.h"

namespace oi {
namespace {

using testing::HasSubstr;
using testing::NanSensitiveDoubleNear;
using testing::Not;
using testing::Pointwise;

// Returns an expression for a constant whose cells are non-integral and not all equal.
std::string FormatWeights(const std::string& dimensions, const std::string& phase) {
  return "tensor<float>(" + dimensions + ")(sin(1+" + phase + "))";
}

// A program before and after Optimize(). The constructor checks that both have the same outputs.
struct RewriteResult {
  RewriteResult(const std::string& text, const std::string& type, const FeatureTypes& features)
      : RewriteResult(ParseTestProgram(text, type, features)) {}

  explicit RewriteResult(const Program& program) : before(program), after(program) {
    Optimize(after, /*verify=*/true);
    for (uint64_t seed = 0; seed < 6; ++seed) ExpectSameOutputs(GenerateRandomInputs(before, seed));
    for (const double special : {kInfinity, kNan}) {
      std::vector<Array> inputs = GenerateRandomInputs(before, 0);
      std::vector<double> cells = inputs.back().ToDoubles();
      cells[0] = special;
      inputs.back() = Array::FromValues(inputs.back().cell(), inputs.back().shape(), cells);
      ExpectSameOutputs(inputs);
    }
  }

  void ExpectSameOutputs(const std::vector<Array>& inputs) const {
    std::vector<Array> expected;
    std::vector<Array> actual;
    EXPECT_EQ(CaptureErrorMessage([&] { actual = Evaluate(after, inputs); }),
              CaptureErrorMessage([&] { expected = Evaluate(before, inputs); }));
    for (size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
      EXPECT_THAT(actual[i].ToDoubles(),
                  Pointwise(NanSensitiveDoubleNear(1e-5), expected[i].ToDoubles()));
    }
  }

  // Lists the per-document nodes after optimisation, in order: "contract[4] +[4]".
  std::string FormatWork() const {
    std::string document_work;
    for (NodeId id = 0; id < after.graph.size(); ++id) {
      const Node& node = after.graph[id];
      if (node.stage != Stage::kDocument || node.operands.empty()) continue;
      const std::string line = ToString(after.graph, id);
      const size_t kind = line.find("= ") + 2;
      absl::StrAppend(&document_work, document_work.empty() ? "" : " ",
                      node.cell == CellType::kDouble ? "double:" : "",
                      line.substr(kind, std::max<size_t>(line.find_first_of(" <", kind) - kind, 1)),
                      ToString(node.GetLoopShape()));
    }
    return document_work;
  }

  bool IsUnchanged() const { return FormatProgram(before) == FormatProgram(after); }

  Program before;
  Program after;
};

const FeatureTypes kRow = {{"x", "tensor<float>(a[6])"}};
const FeatureTypes kMatrix = {{"x", "tensor<float>(a[6],s[8])"}};
const std::string kLayer = "reduce(x*" + FormatWeights("a[6],b[4]", "a+7*b") + ",sum,a)";
const std::string kBias = FormatWeights("b[4]", "b");
const std::string kLayerType = "tensor<float>(b[4])";

TEST(SimplifyIdioms, RecoversOpsFromEmittedIdioms) {
  const std::string type = "tensor<float>(a[6])";
  const auto document_work = [&](const std::string& text) {
    return RewriteResult(text, type, kRow).FormatWork();
  };
  EXPECT_EQ(document_work("x*-1"), "-[6]");
  EXPECT_EQ(document_work("join(x,-x,f(a,b)(if(a<b,b,a)))"), "-[6] max[6]");
  EXPECT_EQ(document_work("map(x,f(a)(if(a<1,a,1)))"), "min[6]");
  EXPECT_EQ(document_work("join(x>0,x,f(a,b)(if(a,b,1)))*join(x>0,-x,f(a,b)(if(a,1,b)))"),
            ">[6] -[6] if[6]");
  EXPECT_EQ(document_work("map(x,f(a)(if(a==a,erf(a),a)))"), "erf[6]");
  const auto round = [](const std::string& threshold) {
    return absl::StrReplaceAll("map(x,f(a)(if(fabs(a)<B,((fabs(a)+B)-B)*if(a<0,-1,1),a)))",
                               {{"B", threshold}});
  };
  EXPECT_EQ(document_work(round("2^52")), "round[6]");
  EXPECT_THAT(document_work(round("2^51")), Not(HasSubstr("round")));
  EXPECT_EQ(
      RewriteResult("reduce(map(x,f(a)(if(isNan(a),log(0),a))),max)", "double", kRow).FormatWork(),
      "reduce[6]");

  EXPECT_THAT(document_work("map(x,f(a)(if(a==a,erf(a),0)))"), HasSubstr("if"));
  EXPECT_TRUE(RewriteResult("join(x,-x,f(a,b)(if(a<=b,b,a)))", type, kRow).IsUnchanged());
  EXPECT_TRUE(
      RewriteResult("join(x>0,x,f(a,b)(if(a,b,1)))*join(x>2,x,f(a,b)(if(a,1,b)))", type, kRow)
          .IsUnchanged());
  EXPECT_TRUE(RewriteResult("reduce(map(x,f(a)(if(isNan(a),log(0),a))),min)", "double", kRow)
                  .IsUnchanged());
}

TEST(SimplifyIdioms, RecoversNanPropagatingReduction) {
  const auto document_work = [](const std::string& text) {
    return RewriteResult(text, "tensor<float>(a[6])", kMatrix).FormatWork();
  };
  const std::string maximum = "reduce(x,max,s)*reduce(map(x,f(a)(if(isNan(a),a,1))),prod,s)";
  EXPECT_EQ(document_work(maximum), "reduce[6,8]");
  EXPECT_EQ(document_work("if(isNan(reduce(x,sum))," + maximum + ",reduce(x,max,s))"),
            "reduce[6,8]");

  EXPECT_THAT(document_work("reduce(-x,max,s)*reduce(map(x,f(a)(if(isNan(a),a,1))),prod,s)"),
              HasSubstr("isNan"));
  EXPECT_THAT(document_work("if(isNan(x{a:0,s:1})," + maximum + ",reduce(x,max,s))"),
              HasSubstr("if"));
  EXPECT_THAT(document_work("if(isNan(reduce(x,sum))," + maximum + ",reduce(x,min,s))"),
              HasSubstr("if"));
}

TEST(RemoveIndexGuards, RemovesOnlyExactGuards) {
  const auto peek = [](const std::string& index, const std::string& negative) {
    const std::string text = "x{a:(if(I>-1,min(I,6)," + negative + "))}";
    return RewriteResult(absl::StrReplaceAll(text, {{"I", index}}), "double",
                         {{"i", "double"}, {"x", "tensor<float>(a[6])"}});
  };
  EXPECT_EQ(peek("i", "6").FormatWork(), "gather[]");
  EXPECT_EQ(peek("floor(i)", "if(I>=-6,I+6,6)").FormatWork(), "double:floor[] gather[]");
  EXPECT_TRUE(peek("i", "if(I>=-6,I+6,6)").IsUnchanged());
  EXPECT_TRUE(peek("i", "5").IsUnchanged());
}

TEST(DemoteCellTypes, DemotesDoublesThatAreOnlyRoundedToFloat) {
  const std::string type = "tensor<float>(a[6])";
  EXPECT_EQ(RewriteResult("map(x,f(v)(if(v<0,v*0.1,0.3)))", type, kRow).FormatWork(),
            "<[6] *[6] if[6]");
  EXPECT_TRUE(RewriteResult("map(x,f(v)(v*0.1+1))", type, kRow).IsUnchanged());
  EXPECT_TRUE(RewriteResult("map(x,f(v)(if(v*0.1,v*0.1,1)))", type, kRow).IsUnchanged());
}

TEST(MergeConcatParts, MergesSlices) {
  EXPECT_EQ(
      RewriteResult("concat(x{a:1},concat(x{a:2},x{a:3},k),k)", "tensor<float>(k[3],s[8])", kMatrix)
          .FormatWork(),
      "strided_view[3,8]");
  EXPECT_EQ(
      RewriteResult(kLayerType + ":[x{a:5},x{a:0},x{a:2},x{a:2}]", kLayerType, kRow).FormatWork(),
      "gather[4]");
  EXPECT_TRUE(RewriteResult("concat(x{a:1},x{a:2}*2,k)", "tensor<float>(k[2],s[8])", kMatrix)
                  .IsUnchanged());
}

TEST(MergeConcatParts, MergesGathersFromSameTable) {
  const FeatureTypes features = {{"e", "tensor<float>(v[3],w[5])"},
                                 {"f", "tensor<float>(v[3],w[5])"},
                                 {"i", "tensor<float>(k[2])"}};
  const std::string type = "tensor<float>(k[2],w[5])";
  EXPECT_EQ(RewriteResult("concat(e{v:(fabs(i{k:0}))},e{v:(fabs(i{k:1}))},k)", type, features)
                .FormatWork(),
            "fabs[2] gather[2,5]");
  EXPECT_TRUE(RewriteResult("concat(e{v:(i{k:0})},f{v:(i{k:1})},k)", type, features).IsUnchanged());
}

TEST(MergeConcatParts, MergesForestTargets) {
  const auto trees = [](const std::string& bound, const std::string& leaf) {
    const std::string tree = "if(x{a:0}<" + bound + "," + leaf + ",if(x{a:3} in [1,2],2,3))";
    return "(" + tree + "+" + tree + ")/2";
  };
  const RewriteResult forest("tensor<float>(c[3]):[" + trees("0", "1") + "," + trees("0", "5") +
                                 "," + trees("1", "7") + "]",
                             "tensor<float>(c[3])", kRow);
  EXPECT_EQ(forest.FormatWork(), "double:forest[3] /[3]");
  EXPECT_EQ(FindNodes<ForestOp>(forest.after)[0]->As<ForestOp>()->forest->trees.size(), 4);
}

TEST(UnflattenAxes, RemovesCopyBeforeContraction) {
  const FeatureTypes features = {{"x", "tensor<float>(a[2],b[6],c[3])"}};
  const std::string flat = "reduce(tensor<float>(m[6],b[6])(x{a:(m/3),b:(b),c:(m%3)})*";
  EXPECT_EQ(
      RewriteResult(flat + FormatWeights("b[6]", "b") + ",sum,b)", "tensor<float>(m[6])", features)
          .FormatWork(),
      "contract[2,3,6] strided_view[6]");
  EXPECT_TRUE(
      RewriteResult(flat + FormatWeights("m[6]", "m") + ",sum,m)", "tensor<float>(b[6])", features)
          .IsUnchanged());
}

TEST(UnflattenAxes, ReplacesTilingGatherWithView) {
  const std::string type = "tensor<float>(i[12])";
  EXPECT_EQ(RewriteResult(type + "(x{a:(i%4)})", type, kRow).FormatWork(),
            "strided_view[3,4] strided_view[12]");
  EXPECT_EQ(RewriteResult(type + "(x{a:(i/3)})", type, kRow).FormatWork(),
            "strided_view[4,3] strided_view[12]");
  EXPECT_TRUE(RewriteResult(type + "(x{a:(i%5)})", type, kRow).IsUnchanged());
}

TEST(FoldSliceOfConcat, SlicesTheContainingPart) {
  EXPECT_EQ(
      RewriteResult("concat(x,-x,a){a:1}*concat(x,-x,a){a:10}", "tensor<float>(s[8])", kMatrix)
          .FormatWork(),
      "strided_view[8] strided_view[8] -[8] *[8]");
  EXPECT_TRUE(
      RewriteResult("tensor<float>(k[11])(concat(x,-x,a){a:(k)})", "tensor<float>(k[11])", kRow)
          .IsUnchanged());
}

TEST(ComposeGathers, ComposesInBoundsIndexes) {
  const std::string inner = "tensor<float>(k[5],s[8])(x{a:(k*k%6),s:(s)})";
  const std::string type = "tensor<float>(j[4],s[8])";
  EXPECT_EQ(RewriteResult(type + "(" + inner + "{k:(j*j%5),s:(s)})", type, kMatrix).FormatWork(),
            "gather[4,8]");
  EXPECT_TRUE(RewriteResult(type + "(" + inner + "{k:(j*j),s:(s)})", type, kMatrix).IsUnchanged());
}

TEST(PushDownSlices, ComputesOnlySlicedRow) {
  EXPECT_EQ(
      RewriteResult("relu(" + kLayer + "+" + kBias + "){s:2}", kLayerType, kMatrix).FormatWork(),
      "strided_view[6] contract[4,6] +[4] relu[4]");
  // The slice moves through a reshape, but not into a node that another user reads in full.
  EXPECT_EQ(RewriteResult(
                "tensor<float>(b[4])(exp(tensor<float>(k[48])((-x){a:(k/8),s:(k%8)})){k:(b+17)})",
                kLayerType, kMatrix)
                .FormatWork(),
            "strided_view[4] -[4] exp[4]");
  EXPECT_TRUE(RewriteResult(kLayer + "{s:2}+reduce(" + kLayer + ",max,s)", kLayerType, kMatrix)
                  .IsUnchanged());
}

TEST(PushDownGathers, ComputesOnlyGatheredRow) {
  const auto gather_row = [](const std::string& suffix) {
    const std::string split =
        "tensor<float>(h[2],k[2],s[8])(relu(" + kLayer + "){b:(h*2+k),s:(s)})";
    return RewriteResult("(" + split + "*" + FormatWeights("s[8]", "s") + ")" + suffix,
                         "tensor<float>(h[2],k[2])",
                         {{"i", "double"}, {"x", "tensor<float>(a[6],s[8])"}});
  };
  EXPECT_THAT(gather_row("{s:(5*(i>0))}").FormatWork(),
              HasSubstr("gather[6] contract[4,6] relu[4]"));
  EXPECT_TRUE(gather_row("{s:(9*(i>0))}").IsUnchanged());
  EXPECT_THAT(gather_row("{s:(5*(i>0))}+reduce(" + kLayer + ",max)").FormatWork(),
              HasSubstr("contract[8,4,6]"));
}

// Returns a program with the float inputs `shapes`, whose output is `build(inputs)`.
Program BuildRewriteProgram(const std::vector<Shape>& shapes,
                            const std::function<Expr(const std::vector<Expr>&)>& build) {
  Program program;
  std::vector<Expr> inputs;
  for (const Shape& shape : shapes) {
    const auto index = static_cast<int>(inputs.size());
    inputs.push_back(MakeInput(program.graph, index, CellType::kFloat, shape, Stage::kDocument));
    program.inputs.push_back(
        {{absl::StrCat("x", index), ElementType::kFloat, shape}, {}, inputs.back().id()});
  }
  const Expr output = Materialize(build(inputs));
  program.outputs.push_back({{"y", ElementType::kFloat, output.shape()}, output.id()});
  EliminateDeadCode(program);
  return program;
}

TEST(SplitHeadGroups, BroadcastsRepeatedHeads) {
  const auto attend = [](const Shape& key_shape) {
    return RewriteResult(
        BuildRewriteProgram({{6, 5, 1, 4}, key_shape}, [](const std::vector<Expr>& x) {
          const Expr keys = Reshape(Broadcast(x[1], {2, 3, 7, 4}), {6, 1, 7, 4});
          const Expr scaled =
              Apply(ScalarOp::kMul, CellType::kFloat, {keys, Number(keys.graph(), 0.5)});
          const Expr weights = Apply(ScalarOp::kTanh, CellType::kFloat,
                                     {Contract(CellType::kFloat, x[0], scaled, {3})});
          return Contract(CellType::kFloat, weights, keys, {2});
        }));
  };
  const std::string work = attend({2, 1, 7, 4}).FormatWork();
  EXPECT_THAT(work, HasSubstr("*[2,7,4]"));
  EXPECT_THAT(work, HasSubstr("contract[2,3,5,7,4] tanh[2,3,5,7] contract[2,3,5,4,7]"));
  EXPECT_THAT(attend({2, 3, 7, 4}).FormatWork(), HasSubstr("tanh[6,5,7]"));
}

TEST(RecomputeMaskRows, ComputesRowFromVectors) {
  const auto read_row = [](const Shape& query_shape) {
    return RewriteResult(BuildRewriteProgram({query_shape, {40}}, [](const std::vector<Expr>& x) {
      const Expr mask = Apply(ScalarOp::kLess, CellType::kFloat, x);
      return Contract(CellType::kFloat, mask, Slice(mask, 0, 3, 1), {1});
    }));
  };
  EXPECT_THAT(read_row({40, 1}).FormatWork(), HasSubstr("<[40] "));
  EXPECT_TRUE(read_row({40, 40}).IsUnchanged());
}

TEST(SplitContractions, HoistsQueryPartialSum) {
  const auto layer = [](const std::string& other, const std::string& function) {
    return RewriteResult("reduce(" + function + "(concat(concat(" + other + ",x,a)," + other +
                             "*2,a))*" + FormatWeights("a[26],b[4]", "a+7*b") + ",sum,a)+" + kBias,
                         kLayerType,
                         {{other, "tensor<float>(a[10])"}, {"x", "tensor<float>(a[6])"}});
  };
  EXPECT_EQ(layer("query(q)", "").FormatWork(), "contract[4,6] +[4] +[4]");
  EXPECT_EQ(layer("query(q)", "relu").FormatWork(), "relu[6] contract[4,6] +[4] +[4]");
  EXPECT_TRUE(layer("attribute(q)", "").IsUnchanged());
}

TEST(SplitContractions, DistributesOnlyEmbeddingDifferences) {
  const auto layer = [](const std::string& q, const std::string& k,
                        const std::string& scale = "1") {
    return RewriteResult(
               "reduce(concat(concat(" + q + "," + k + ",a),concat(" + q + "-" + k + "," + q + "*" +
                   k + ",a),a)*" + "tensor<float>(a[64],b[4])(sin(1+a+7*b)*" + scale + "),sum,a)",
               "tensor<float>(b[4],s[5])", {{"i", "double"}, {"query(h)", "tensor(s[5])"}})
        .FormatWork();
  };
  const std::string table = FormatWeights("a[16],v[3]", "a*v");
  const std::string keys = "tensor<float>(a[16],s[5])(" + table + "{a:(a),v:(query(h){s:(s)})})";
  EXPECT_THAT(layer(table + "{v:(i)}", keys), HasSubstr("contract[5,4,16]"));
  EXPECT_THAT(layer("(" + table + "{v:0}*i)", keys), HasSubstr("contract[5,4,32]"));
  EXPECT_THAT(layer(table + "{v:(i)}", keys, "if(a<32,0.01,1)"), HasSubstr("contract[5,4,32]"));
  EXPECT_THAT(layer(table + "{v:(i)}", keys, "4"), HasSubstr("contract[5,4,32]"));
}

TEST(PrecomputeTables, NormalisesTableIfIndexesAreChecked) {
  const std::string type = "tensor<float>(s[5],w[4])";
  const std::string rows =
      type + "(" + FormatWeights("v[3],w[4]", "v+3*w") + "{v:(index{s:(s)}),w:(w)})";
  const auto rewritten = [&](const std::string& suffix, double upper_bound) {
    ExpressionModule script = MakeModuleWithInputs({{"i", "tensor<float>(s[5])"}});
    script.functions = {{"index", {}, script.inputs[0].type, "fabs(i)"},
                        {"rows", {}, TensorType::Parse(type), rows}};
    script.checks = {{"index", {0, upper_bound, "out of range"}}};
    AddOutput(script, "rows/sqrt(reduce(rows*rows,sum,w))" + suffix, TensorType::Parse(type));
    return RewriteResult(ParseModule(script));
  };
  EXPECT_EQ(rewritten("", 2).FormatWork(), "fabs[5] gather[5,4]");
  EXPECT_EQ(rewritten("+" + FormatWeights("s[5]", "s"), 2).FormatWork(),
            "fabs[5] gather[5,4] +[5,4]");
  EXPECT_TRUE(rewritten("", 3).IsUnchanged());
  EXPECT_TRUE(rewritten("+rows*i", 2).IsUnchanged());
}

TEST(Optimize, PreservesNamesAndOrigins) {
  ExpressionModule script = MakeModuleWithInputs(kMatrix);
  script.origins.resize(2);
  script.functions = {{"layer", {}, TensorType::Parse("tensor<float>(b[4],s[8])"), kLayer, {0}},
                      {"row", {}, TensorType::Parse(kLayerType), "layer{s:2}", {1}}};
  AddOutput(script, "relu(row)", TensorType::Parse(kLayerType));
  const RewriteResult sliced(ParseModule(script));
  const Node& product = *FindNodes<ContractOp>(sliced.after)[0];
  EXPECT_EQ(product.shape, Shape{4});
  EXPECT_THAT(product.name, testing::AnyOf("layer", "row"));
  EXPECT_EQ(product.origin, 0);
}

// The layer's inputs are large offsets plus small multiples of their ulp. Its weights cancel the
// offsets, so its sum is exact, and often equals a threshold. Constant operations follow.
TEST(Optimize, PreservesExactResultsAfterCancellation) {
  const std::vector<std::string> operations = {"*0.1",  "/60",   "*-3", "+0.1", "-0.6",
                                               "-0.25", "+1000", ">=0", ">64"};
  for (uint64_t seed = 0; seed < GetSeedCount(150); ++seed) {
    std::mt19937_64 random(seed);
    const std::string query = seed % 2 == 0 ? "query(q)" : "attribute(q)";
    std::string text = "reduce(concat(" + query +
                       ",x,a)*tensor<float>(a[16],b[4])((a%8==b)*if(a<8,0.5,-0.5)),sum,a)";
    for (uint64_t count = 1 + random() % 4; count > 0; --count) {
      text = absl::StrCat("(", text, operations[random() % operations.size()], ")");
    }
    const Program before = ParseTestProgram(
        text, kLayerType, {{query, "tensor<float>(a[8])"}, {"x", "tensor<float>(a[8])"}});
    Program after = before;
    Optimize(after);
    for (const double offset : {1.0, 0x1p12, 0x1p30}) {
      std::vector<Array> inputs;
      while (inputs.size() < 2) {
        std::vector<double> cells(8);
        for (double& cell : cells)
          cell = offset * (1.5 + static_cast<double>(random() % 3) * 0x1p-23);
        inputs.push_back(Array::FromValues(CellType::kFloat, {8}, cells));
      }
      ASSERT_EQ(Evaluate(after, inputs)[0].ToDoubles(), Evaluate(before, inputs)[0].ToDoubles())
          << text;
    }
  }
}

TEST(Optimize, PreservesOutputsOfRandomPrograms) {
  int changed_count = 0;
  for (uint64_t seed = 0; seed < GetSeedCount(1000); ++seed) {
    const Program before = GenerateRandomProgram(seed);
    Program after = before;
    Optimize(after, /*verify=*/true);
    changed_count += FormatProgram(before) != FormatProgram(after) ? 1 : 0;
    const std::vector<Array> inputs = GenerateRandomInputs(before, seed);
    const std::vector<Array> expected = Evaluate(before, inputs);
    const std::vector<Array> actual = Evaluate(after, inputs);
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(actual[i].ToDoubles(), expected[i].ToDoubles())
          << "seed " << seed << "\n"
          << FormatProgram(before) << FormatProgram(after);
    }
  }
  EXPECT_GT(changed_count, 0);
}

}  // namespace
}  // namespace oi
