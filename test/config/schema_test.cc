#include <gmock/gmock.h>

#include <random>

#include "absl/strings/str_replace.h"
#include "config/schema/parser.h"
#include "config/schema/type_inference.h"
#include "test/support/errors.h"
#include "test/support/temporary_directory.h"

namespace oi::schema {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;

constexpr const char* kSampleSchema = R"sd(# A comment with a { and an apostrophe's quote.
search doc inherits base {
    document doc inherits first, second {
        field title type string { indexing: "attribute #}" . input name | index | summary }
        field tags type map<string, int> {
            struct-field value { indexing: attribute }
            match { exact
                exact-terminator: "}" }
        }
        field e type tensor<int8>(dt{}, x[16])
        {
            indexing: input title | # Continued.
                embed colbert | attribute  # attribute other
        }
    }
    fieldset document { fields: title, tags }
    import field parent.price as price {}
    constant w { file: constants/w.json
        type: tensor<float>(x[2]) }
    onnx-model ranker {
        file: models/ranker.onnx
        input  "input_ids:0": attribute(e)  # A comment.
        input mask: 1.5
        output "logits": score
        gpu-device: 0
    }
    rank-profile my-profile inherits default, other {
        inputs {
            query(q) tensor<float>(x[2]) : [ 0.5,
                1 ]
            query(boost): -1.0
            city string
        }
        constants {
            constant(a) tensor(x[2]): file: constants/a.json
            b: 2
            c { type: tensor(x{})
                value: { {x:a}:1 } }
        }
        weight function: 200
        ignore-default-rank-features
        rank-properties {
            fieldMatch(title).maxOccurrences: 10 # A comment.
            "$a": "b c"
        }
        function inline scale(t, s) { expression: t{x:0} * s }
        macro stored() {
            expression: file:stored
        }
        second-phase { rerank-count: 10 expression {
            # A comment.
            onnx(ranker).score{d0:0}
        } }
        match-features inherits other { stored bm25(title) }
        summary-features: scale(query(q), 2)
        rank-profile inner inherits my-profile {}
    }
}
)sd";

Schema ParseSchemaText(const std::string& text) {
  return ParseSchema(SourceRange::FromFile("doc.sd", text));
}

void ExpectSampleDeclarations(const Schema& schema) {
  EXPECT_EQ(schema.name, "doc");
  EXPECT_EQ(schema.parents.at(0).name, "base");
  EXPECT_EQ(schema.document.parents.at(1).range.text(), "second");
  const std::vector<Field>& fields = schema.document.fields;
  ASSERT_EQ(fields.size(), 3);
  EXPECT_THAT(fields[0].attribute_names, ElementsAre());
  EXPECT_EQ(fields[1].type, "map<string,int>");
  EXPECT_THAT(fields[1].struct_fields.at(0).attribute_names, ElementsAre("value"));
  EXPECT_EQ(fields[2].type, "tensor<int8>(dt{},x[16])");
  EXPECT_THAT(fields[2].attribute_names, ElementsAre("e"));
  EXPECT_EQ(fields[2].range.FormatLocation(), "doc.sd:10");
  EXPECT_EQ(schema.imported_fields.at(0).range.text(), "import field parent.price as price {}");
  EXPECT_EQ(schema.constants.at(0).file, "constants/w.json");
  EXPECT_EQ(ToString(schema.constants[0].type), "tensor<float>(x[2])");

  const OnnxModel& model = schema.onnx_models.at(0);
  EXPECT_EQ(model.file, "models/ranker.onnx");
  EXPECT_EQ(model.inputs.at(0).name, "input_ids:0");
  EXPECT_EQ(model.inputs[0].value_range.text(), "attribute(e)");
  EXPECT_EQ(model.inputs.at(1).value, "1.5");
  EXPECT_EQ(model.outputs.at(0).range.text(), R"(output "logits": score)");

  ASSERT_EQ(schema.profiles.size(), 2);
  EXPECT_EQ(schema.profiles[0].name, "my-profile.inner");
  EXPECT_EQ(schema.profiles[0].parents.at(0).name, "my-profile");
  const RankProfile& profile = schema.profiles[1];
  ASSERT_EQ(profile.inputs.size(), 3);
  EXPECT_TRUE(profile.inputs[0].default_value.text().ends_with("1 ]"));
  EXPECT_EQ(profile.inputs[1].default_value.text(), "-1.0");
  EXPECT_TRUE(profile.inputs[2].is_string);
  ASSERT_EQ(profile.constants.size(), 3);
  EXPECT_EQ(profile.constants[0].file, "constants/a.json");
  EXPECT_EQ(profile.constants[1].value.text(), "2");
  EXPECT_EQ(ToString(profile.constants[2].type), "tensor(x{})");
  EXPECT_EQ(profile.rank_properties.at(0).name, "fieldMatch(title).maxOccurrences");
  EXPECT_EQ(profile.rank_properties.at(1).value, "b c");
  ASSERT_EQ(profile.functions.size(), 2);
  EXPECT_TRUE(profile.functions[0].is_inline);
  EXPECT_THAT(profile.functions[0].parameters, ElementsAre("t", "s"));
  EXPECT_EQ(profile.functions[0].expression.text.text(), "t{x:0} * s");
  EXPECT_EQ(profile.functions[0].expression.range.text(), "expression: t{x:0} * s");
  EXPECT_EQ(profile.functions[1].expression.file_name, "stored.expression");
  EXPECT_EQ(profile.phases.at(0).settings.at(0).value, "10");
  EXPECT_EQ(FindReferences(profile.phases[0].expression->text).at(0).range.text(),
            "onnx(ranker).score");
  EXPECT_EQ(profile.feature_lists.at(0).features.text(), "stored bm25(title)");
  EXPECT_EQ(profile.feature_lists.at(1).features.text(), "scale(query(q), 2)");
}

TEST(SchemaParser, ReadsEveryDeclaration) {
  ExpectSampleDeclarations(ParseSchemaText(kSampleSchema));
}

TEST(SchemaParser, AcceptsCrlfByteOrderMarkAndTabs) {
  ExpectSampleDeclarations(ParseSchemaText(
      "\xEF\xBB\xBF" + absl::StrReplaceAll(kSampleSchema, {{"\n", " \r\n"}, {"    ", "\t"}})));
}

TEST(SchemaParser, ErrorHasFileAndLine) {
  const auto get_error = [](const std::string& body) {
    return CaptureErrorMessage([&] { ParseSchemaText("schema doc {\n" + body + "\n}\n"); });
  };
  EXPECT_EQ(get_error("document {\nfield x int {}\n}"),
            R"(doc.sd:3: expected "type", got "int {}")");
  EXPECT_EQ(get_error("document doc {"), R"(doc.sd:1: "{" has no matching "}")");
  EXPECT_THAT(get_error("}"), HasSubstr("doc.sd:3: expected the end of the file"));
  EXPECT_THAT(get_error("rank_profile p {}"), HasSubstr("doc.sd:2: expected a declaration"));
  EXPECT_THAT(get_error("rank-profile p {\nnot valid\n}"), HasSubstr("doc.sd:3: unknown rank"));
  EXPECT_THAT(get_error("field x type tensor<flaot>(x[2]) {}"), HasSubstr("invalid tensor type"));
  EXPECT_THAT(get_error(std::string("d\0o\0", 4)), HasSubstr("UTF-8"));
  std::string nested;
  for (int i = 0; i < 1000; ++i) nested += "rank-profile p {";
  EXPECT_THAT(get_error(nested), HasSubstr("nested"));
}

TEST(SchemaParser, DamagedTextParsesOrReportsLocation) {
  std::mt19937_64 random(1);
  const std::string sample = kSampleSchema;
  for (int i = 0; i < 300; ++i) {
    std::string text = sample;
    text.replace(random() % text.size(), random() % 8, 1, sample[random() % sample.size()]);
    if (i % 4 == 0) text.resize(random() % text.size());
    const std::string error = CaptureErrorMessage([&] { ParseSchemaText(text); });
    EXPECT_TRUE(error == "no error" || error.starts_with("doc.sd:")) << error;
  }
}

TEST(SchemaReferences, ListsCallsWithArgumentsAndOutputs) {
  const std::vector<Reference> references = FindReferences(SourceRange::FromFile(
      "e", "1e5 * onnxModel(m, \"a,)b\").out{d0:0} # f(x)\n + g (h(y), [1,2])"));
  std::vector<std::string> summaries;
  for (const Reference& reference : references) {
    summaries.push_back(std::format("{}/{}/{}", reference.range.text(), reference.arguments.size(),
                                    reference.depth));
  }
  EXPECT_THAT(summaries, ElementsAre("onnxModel(m, \"a,)b\").out/2/0", "m/0/1", "d0/0/0",
                                     "g (h(y), [1,2])/2/0", "h(y)/1/1", "y/0/2"));
  EXPECT_EQ(references[0].output, "out");
}

TEST(ApplicationPackage, ResolvesInheritedImportedAndStructFields) {
  const TemporaryDirectory app;
  app.CreateFile("schemas/base.sd", R"(schema base {
    document base {
      struct point { field x type double {} field y type double {} }
      field inherited type int { attribute: fast-search }
    }
    field outside type long { indexing: input inherited | attribute }
  })");
  app.CreateFile("searchdefinitions/shop.sd", R"(search shop { document shop {
    field vector type tensor<float>(x[3]) { indexing: attribute }
  } })");
  app.CreateFile("schemas/doc.sd", R"(schema doc {
    document doc inherits base {
      field owner type reference<shop> { indexing: attribute }
      field points type array<point> { struct-field x { indexing: attribute } }
      field named type map<string, point> { struct-field value.y { indexing: attribute } }
    }
    import field owner.vector as shop_vector {}
  })");
  app.CreateFile("schemas/._doc.sd", std::string(4, '\0'));
  const ApplicationPackage package = ApplicationPackage::Read(app.path());
  const auto describe = [&](std::string_view name) -> std::string {
    const std::optional<FieldInfo> field = package.FindField(*package.FindSchema("doc"), name);
    if (!field) return "none";
    return field->type + (field->is_attribute ? " attribute" : "") +
           (field->is_multi_value ? " multi" : "");
  };
  EXPECT_THAT(ApplicationPackage::ListSchemaNames(app.path()), ElementsAre("base", "doc", "shop"));
  EXPECT_EQ(describe("inherited"), "int attribute");
  EXPECT_EQ(describe("outside"), "none");
  EXPECT_EQ(describe("shop_vector"), "tensor<float>(x[3]) attribute");
  EXPECT_EQ(describe("points.x"), "double attribute multi");
  EXPECT_EQ(describe("points.y"), "double multi");
  EXPECT_EQ(describe("named.value.y"), "double attribute multi");
  EXPECT_EQ(describe("named.key"), "string multi");
  EXPECT_EQ(describe("points.z"), "none");
}

TEST(ApplicationPackage, ReportsEveryInvalidFile) {
  const TemporaryDirectory app;
  app.CreateFile("schemas/a.sd", "schema a {");
  app.CreateFile("schemas/b.sd", "schema b {}");
  app.CreateFile("schemas/b/p.profile", "\nrank-profile {}");
  EXPECT_THAT(CaptureErrorMessage([&] { ApplicationPackage::Read(app.path()); }),
              AllOf(HasSubstr("schemas/a.sd:1: "), HasSubstr("schemas/b/p.profile:2: ")));
  app.CreateFile("schemas/a.sd", "");
  EXPECT_EQ(ApplicationPackage::Read(app.path(), {"schemas/b/p.profile"}).schemas().size(), 2);
}

TEST(ProfileScope, ResolvesInheritance) {
  const TemporaryDirectory app;
  app.CreateFile("schemas/base.sd", R"(schema base {
    document base {}
    constant w { file: w.json type: tensor(x[2]) }
    rank-profile shared {
      function f() { expression: 1 }
      function g() { expression: attribute(hidden) }
      global-phase { expression: f + g
        rerank-count: 7 }
      match-features: g
    }
  })");
  app.CreateFile("schemas/doc.sd", R"(schema doc inherits base {
    document doc inherits base {}
    rank-profile shared inherits shared { function f() { expression: file:f } }
    rank-profile cycle inherits cycle2 {}
    rank-profile cycle2 inherits cycle {}
  })");
  app.CreateFile("schemas/f.expression", "bm25(title)\n");
  app.CreateFile("schemas/doc/nested/child.profile",
                 R"(rank-profile child inherits missing, shared {
    match-features inherits shared { query(q) }
  })");
  app.CreateFile("search/query-profiles/types/root.xml", R"xml(<query-profile-type id="root">
    <!-- <field name="ranking.features.query(old)" type="double"/> -->
    <field type="tensor&lt;float&gt;(x[4])" name="ranking.features.query(q)"/>
  </query-profile-type>)xml");
  const ApplicationPackage package = ApplicationPackage::Read(app.path());
  const Schema& schema = *package.FindSchema("doc");
  EXPECT_EQ(GetProfileScopes(package, schema).size(), 4);

  const ProfileScope scope(package, schema, package.FindProfile(schema, "child"));
  EXPECT_EQ(scope.lineage().size(), 3);
  EXPECT_TRUE(scope.Inherits("missing"));
  EXPECT_EQ(scope.functions().at("f")->expression.text.text(), "bm25(title)");
  EXPECT_THAT(scope.constants(), ElementsAre(Key("w")));
  EXPECT_THAT(scope.inputs(), ElementsAre(Key("q")));
  EXPECT_EQ(ToString(scope.inputs().at("q")->type), "tensor<float>(x[4])");
  EXPECT_EQ(scope.FindPhaseSetting(Phase::Kind::kGlobal, "rerank-count")->value, "7");
  const auto get_names = [](const std::vector<Reference>& references) {
    std::vector<std::string> names;
    for (const Reference& reference : references) names.push_back(reference.name);
    return names;
  };
  EXPECT_THAT(get_names(scope.GetListedFeatures(FeatureList::Kind::kMatch)),
              ElementsAre("query", "g"));
  EXPECT_THAT(get_names(scope.FindPhaseReferences(Phase::Kind::kGlobal)),
              ElementsAre("f", "bm25", "title"));
}

TEST(SchemaTypeInference, InfersTypeAndStage) {
  const TemporaryDirectory app;
  app.CreateFile("schemas/doc.sd", R"(schema doc {
    document doc {
      field e type tensor<bfloat16>(x[4]) { indexing: attribute }
      field packed type tensor<int8>(dt{},x[2]) { indexing: attribute }
    }
    rank-profile p {
      inputs { query(q) tensor<float>(x[4]) }
      constants { w tensor(x[4],y[3]): file:w.json }
      function norm(t) { expression: t / sqrt(sum(t * t, x)) }
      function unit() { expression {
        norm(query(q))  # attribute(e)
      } }
      function loop() { expression: loop + loop }
      function grow(a) { expression: grow(a) + grow(a) }
    }
  })");
  const ApplicationPackage package = ApplicationPackage::Read(app.path());
  const ProfileScope scope(package, package.schemas()[0], &package.schemas()[0].profiles[0]);
  const std::pair<const char*, const char*> cases[] = {
      {"unit", "tensor<float>(x[4]) query"},
      {"rankingExpression(unit) * -1e-3", "tensor<float>(x[4]) query"},
      {"attribute(e)", "tensor<bfloat16>(x[4])"},
      {"max(attribute(e), 0)", "tensor<float>(x[4])"},
      {"max(constant(w), x)", "tensor(y[3]) query"},
      {"reduce(unit() * w, sum, x)", "tensor(y[3]) query"},
      {"rename(w, (x, y), (b, a))", "tensor(a[3],b[4]) query"},
      {"concat(concat(query(q), attribute(e), x), bm25(title), x)", "tensor<float>(x[9])"},
      {"expand(query(q), batch)", "tensor<float>(batch[1],x[4]) query"},
      {"cell_cast(map(w, f(v)(v + 1)), int8)", "tensor<int8>(x[4],y[3]) query"},
      {"unpack_bits(attribute(packed))", "tensor<float>(dt{},x[16])"},
      {"attribute(packed){\"a\"}", "tensor<int8>(x[2])"},
      {"w{y:(attribute(e)[0])}", "tensor(x[4])"},
      {"tensor<float>(d0[1],d1[4])(query(q){x:(d1)})", "tensor<float>(d0[1],d1[4]) query"},
      {"tensor(d0[2]):[1, nativeRank]", "tensor(d0[2])"},
      {"tokenInputIds(12, query(q), attribute(e))", "tensor<float>(d0[1],d1[12])"},
      {"if(fieldMatch(title).proximity in [1, 2], unit, query(q))", "tensor<float>(x[4])"},
      {"onnx(m).out", "unknown"},
      {"query(undeclared) * 2", "unknown"},
      {"attribute(e) * attribute(packed)", "unknown"},
      {"loop", "unknown"},
      {"(1 + ", "unknown"},
      {"", "unknown"},
  };
  for (const auto& [expression, expected] : cases) {
    const auto [type, is_per_query] = InferFeature(scope, expression);
    EXPECT_EQ(type ? ToString(*type) + (is_per_query ? " query" : "") : "unknown", expected)
        << expression;
  }
  EXPECT_FALSE(InferFeature(scope, "grow(1)").type);
}

}  // namespace
}  // namespace oi::schema
