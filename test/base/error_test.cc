#include "base/error.h"

#include <gmock/gmock.h>

#include "base/settings.h"

namespace oi {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

std::vector<std::string> FormatForEachInterface(const std::vector<Setting>& settings) {
  return {FormatSettings(settings, Interface::kCommandLine),
          FormatSettings(settings, Interface::kPython), FormatSettings(settings, Interface::kCpp)};
}

TEST(Error, KeepsCodeContextAndFixesSeparateFromCause) {
  const Error error = MakeError(ErrorCode::kInvalidOption, "axis {} is unknown", 1)
                          .AddFix("set it with", {"dims", "s", "128"})
                          .AddFix({"export it again"})
                          .AddSubject(ContextKind::kNode, "n")
                          .AddContext(ContextKind::kInput, "x\n")
                          .AddContext(ContextKind::kFile, "m.onnx")
                          .AddContext(ContextKind::kFile, "m.onnx");
  ASSERT_EQ(error.details().size(), 1);
  const Diagnostic& diagnostic = error.details()[0];
  EXPECT_EQ(error.code(), ErrorCode::kInvalidOption);
  EXPECT_EQ(diagnostic.cause, "axis 1 is unknown");
  EXPECT_THAT(diagnostic.context,
              ElementsAre(FieldsAre(ContextKind::kFile, "m.onnx", "m.onnx"),
                          FieldsAre(ContextKind::kInput, "x\n", R"(input "x\x0a")"),
                          FieldsAre(ContextKind::kNode, "n", "")));
  EXPECT_EQ(FormatDiagnostic(diagnostic, Interface::kCommandLine),
            R"(m.onnx: input "x\x0a": axis 1 is unknown; set it with --dim s=128, )"
            "or export it again");
  EXPECT_EQ(error.what(), FormatDiagnostic(diagnostic, Interface::kCpp));
}

TEST(FormatSettings, UsesSyntaxOfEachInterface) {
  EXPECT_THAT(FormatForEachInterface({{"dims", "a + b", "128"}, {"dims", "c", "2"}}),
              ElementsAre("--dim 'a + b=128' --dim c=2", R"(dims={"a + b": 128, "c": 2})",
                          R"(Options::dims = {{"a + b", 128}, {"c", 2}})"));
  EXPECT_THAT(FormatForEachInterface({{"shapes", "x", "1x8"}}),
              ElementsAre("--shape x=1x8", R"(shapes={"x": [1, 8]})",
                          R"(Options::shapes = {{"x", {1, 8}}})"));
  EXPECT_THAT(FormatForEachInterface({{"outputs", "", "y"}}),
              ElementsAre("--output y", R"(outputs=["y"])", R"(Options::outputs = {"y"})"));
  EXPECT_THAT(FormatForEachInterface({{"dims", "b"}}),
              ElementsAre("--dim b=N", R"(dims={"b": N})", R"(Options::dims = {{"b", N}})"));
  EXPECT_THAT(FormatForEachInterface({{"force"}}),
              ElementsAre("--force", "force=True", "WriteOptions::force = true"));
  EXPECT_THAT(FormatForEachInterface({{"name"}}),
              ElementsAre("--name", "name=...", "Options::name"));
}

TEST(FormatSettings, EscapesNames) {
  EXPECT_THAT(FormatForEachInterface({{"dims", "it's \"$x\"", "1"}}),
              ElementsAre(R"(--dim 'it'\''s "$x"=1')", R"(dims={"it's \"$x\"": 1})",
                          R"(Options::dims = {{"it's \"$x\"", 1}})"));
  EXPECT_THAT(FormatForEachInterface({{"dims", "-\n\xff", "1"}}),
              ElementsAre(R"(--dim=$'-\012\377=1')", R"(dims={"-\012\udcff": 1})",
                          R"(Options::dims = {{"-\012\377", 1}})"));
}

}  // namespace
}  // namespace oi
