#include "config/application.h"

#include <gmock/gmock.h>

#include "absl/strings/str_replace.h"
#include "config/application/definition.h"
#include "config/dot.h"
#include "test/support/errors.h"
#include "test/support/temporary_directory.h"
#include "test/support/text_program.h"

namespace oi {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Not;

Program MakeRankerProgram() {
  return ParseTestProgram("reduce(exp(query(q)) * attribute(d) * custom, sum) + bm25(title)",
                          "double",
                          {{"query(q)", "tensor<float>(d0[4])"},
                           {"attribute(d)", "tensor<float>(d0[4])"},
                           {"custom", "tensor<float>(d0[4])"},
                           {"bm25(title)", "double"}});
}

TEST(Profile, DeclaresQueryInputsAndReportsSchemaRequirements) {
  const TemporaryDirectory app;
  app.CreateFile("schemas/doc.sd", "");
  const Deployment deployment = WriteProfile(MakeRankerProgram(), app.path(), "");
  EXPECT_THAT(deployment.usage, AllOf(HasSubstr("field d type tensor<float>(d0[4]) {"),
                                      HasSubstr("function custom()"), HasSubstr("bm25(title)"),
                                      HasSubstr("inherits test {"), Not(HasSubstr("has no"))));
  EXPECT_THAT(ReadFile(app / "schemas/doc/test.profile"),
              AllOf(HasSubstr("inputs {\n        query(q) tensor<float>(d0[4])\n"),
                    HasSubstr("tensor<float>(d0[4])(custom_is_not_overridden)"),
                    Not(HasSubstr("use_fast_forest"))));
}

TEST(Profile, RequiresOneSchemaAndUnreservedName) {
  const TemporaryDirectory app;
  Program program = MakeRankerProgram();
  const auto get_error = [&](const std::string& schema) {
    return CaptureErrorMessage([&] { WriteProfile(program, app.path(), schema); });
  };
  EXPECT_THAT(get_error(""), HasSubstr("WriteOptions::schema"));
  EXPECT_THAT(get_error("../doc"), HasSubstr("invalid schema name"));
  program.name = "default";
  EXPECT_THAT(get_error("doc"), HasSubstr("Options::name"));
  EXPECT_THAT(CaptureErrorMessage([&] { WriteModel(program, app.path()); }),
              HasSubstr("Options::name"));
  EXPECT_THAT(app.ReadAllFiles(), IsEmpty());

  app.CreateFile("schemas/music.sd", "");
  EXPECT_THAT(WriteProfile(MakeRankerProgram(), app.path(), "musik").usage,
              HasSubstr("mean \"music\""));
}

TEST(Profile, RejectsInvalidFeatureNames) {
  const TemporaryDirectory app;
  const auto get_error = [&](const std::string& a, const std::string& b) {
    const Program program = ParseTestProgram(a + "+" + b, "double", {{a, "double"}, {b, "double"}});
    return CaptureErrorMessage([&] { WriteProfile(program, app.path(), "doc"); });
  };
  EXPECT_THAT(get_error("attribute(position)", "query(index)"),
              HasSubstr(R"("position" is reserved)"));
  EXPECT_THAT(get_error("attribute(Index)", "query(q)"), HasSubstr(R"("Index" is reserved)"));
  EXPECT_THAT(get_error("attribute(x)", "query(reciprocal_rank)"),
              HasSubstr(R"("reciprocal_rank" is reserved)"));
  EXPECT_THAT(get_error("attribute(_x)", "query(q)"), HasSubstr("must start with a letter"));
  EXPECT_THAT(get_error("attribute(x)", "attribute(X)"), HasSubstr("only in case"));
}

TEST(Profile, ChecksumDetectsEditsButIgnoresLineEndings) {
  const TemporaryDirectory app;
  const std::string path = WriteProfile(MakeRankerProgram(), app.path(), "doc").written.files[0];
  const std::string text = ReadFile(app / path);

  app.CreateFile(path, absl::StrReplaceAll(text, {{"\n", "\r\n"}}));
  WriteProfile(MakeRankerProgram(), app.path(), "doc");
  EXPECT_EQ(ReadFile(app / path), text);

  app.CreateFile(path, absl::StrReplaceAll(text, {{"exp(", "log("}}));
  EXPECT_THAT(CaptureErrorMessage([&] { WriteProfile(MakeRankerProgram(), app.path(), "doc"); }),
              HasSubstr("edited"));
}

WriteResult WriteExpression(const std::string& expression, const TemporaryDirectory& app,
                            const std::string& node_name = "node") {
  ExpressionModule module = MakeModuleWithInputs({});
  AddOutput(module, expression);
  module.origins = {{.name = node_name, .op = node_name, .source = node_name}};
  module.functions[0].origins = {0};
  const DefinitionFile definition = {.path = "s/test.model",
                                     .keyword = "model",
                                     .expression_prefix = "s/x.",
                                     .expression_base_directory = "s/"};
  return WriteDefinition({module}, definition, app.path(), {});
}

TEST(DefinitionFile, MovesLongExpressionToSeparateFile) {
  const TemporaryDirectory app;
  const std::string expression = "0." + std::string(30'000, '1');
  WriteExpression(expression, app);
  EXPECT_THAT(ReadFile(app / "s/test.model"), HasSubstr("expression: file:x.out0.expression\n"));
  EXPECT_EQ(ReadFile(app / "s/x.out0.expression"), expression + "\n");
  EXPECT_THAT(WriteExpression("1", app).removed, ElementsAre("s/x.out0.expression"));
  EXPECT_THAT(app.ReadAllFiles(), ElementsAre(Key("s/test.model")));
}

TEST(DefinitionFile, KeepsEditedExpressionFile) {
  const TemporaryDirectory app;
  WriteExpression("0." + std::string(30'000, '1'), app);
  app.CreateFile("s/x.out0.expression", "2");
  EXPECT_THAT(CaptureErrorMessage([&] { WriteExpression("1", app); }),
              AllOf(HasSubstr("x.out0.expression"), HasSubstr("edited")));
  EXPECT_EQ(ReadFile(app / "s/x.out0.expression"), "2");
}

TEST(DefinitionFile, EscapesNodeNameInComment) {
  const TemporaryDirectory app;
  app.CreateFile("s/custom", "");
  const std::string name = "}\n        expression: file:custom\n";
  WriteExpression("1", app, name);
  EXPECT_EQ(std::ranges::count(ReadFile(app / "s/test.model"), '\n'), 8);
  EXPECT_THAT(WriteExpression("1", app, name).removed, IsEmpty());
}

TEST(Dot, GroupsQueryStageInCluster) {
  Program program = MakeRankerProgram();
  program.outputs[0].port.name = "a\"]\n&\\N";
  const std::string text = FormatDot(program);
  const size_t start = text.find("subgraph cluster_query");
  ASSERT_NE(start, std::string::npos);
  const std::string cluster = text.substr(start, text.find("\n  }", start) - start);
  EXPECT_THAT(cluster, AllOf(HasSubstr(R"(query(q)\ntensor<float>(d0[4]))"),
                             ContainsRegex("label=\"test_"), Not(HasSubstr("attribute(d)"))));
  EXPECT_THAT(text, HasSubstr(R"(label="a\"]\\x0a&amp;\\N\ndouble[]")"));
}

TEST(Dot, ResolvesPeekedFeatureThatIsPrefixOfAnother) {
  const char* type = "tensor(d0[2])";
  const std::string text = FormatDot(ParseTestProgram(
      "x{d0:0} * f(a).b", "double", {{"f(a).b", "double"}, {"x", type}, {"x_2", type}}));
  EXPECT_THAT(text, AllOf(HasSubstr("n0 -> "), HasSubstr("n1 -> "), Not(HasSubstr("n2 -> "))));
}

}  // namespace
}  // namespace oi
