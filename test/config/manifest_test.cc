#include "config/manifest.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <limits>

#include "absl/strings/str_replace.h"
#include "config/text_format.h"
#include "test/support/errors.h"
#include "test/support/temporary_directory.h"

namespace oi {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Not;

ExpressionModule::Constant MakeConstant(const std::string& name, double value, int64_t size = 2) {
  return {name,
          {TensorType::FromShape(CellType::kFloat, {size}),
           Array::FromValues(CellType::kFloat, {size}, std::vector(size, value))},
          {0}};
}

// Returns a module that sets every field.
ExpressionModule MakeExampleModule(const std::string& name = "x") {
  const TensorType row = TensorType::Parse("tensor<float>(d0[1],d1[2])");
  const Port column_port = {"wide", ElementType::kInt64, {2}};
  return {.name = "m",
          .inputs = {{{name, ElementType::kFloat16, {1, 2}, true}, "attribute(x)", row},
                     {column_port, "bm25(title)", {}, 0},
                     {column_port, "query(age)", {}, 1}},
          .constants = {MakeConstant("m_w", 0.5)},
          .functions = {{"m_twice", {"v"}, {}, "(v*2)"}, {"m_y", {}, row, "attribute(x)", {0}}},
          .outputs = {{{"y", ElementType::kString, {1, 2}, true}, "m_y", "m_y", {name, "b"}}},
          .checks = {{"m_y", {0, std::numeric_limits<double>::infinity(), name}, 0}},
          .origins = {{name, "Gemm", "ai", 13, {name}, {"y"}, {{"file", name}}, "model.py:3"}},
          .strings = {name}};
}

constexpr const char* kMinimalManifest = R"json(
{"format_version": 1, "name": "r", "added_later": {},
 "inputs": [{"onnx_name": "x", "feature": "attribute(x)", "type": "tensor<float>(d0[1],d1[2])"}],
 "constants": [{"feature": "constant(w)", "type": "tensor<float>(d1[2])", "file": "w.json"}],
 "functions": [{"name": "y", "type": "tensor(d0[3])", "expression": "...", "nodes": ["/0/Gemm"]}],
 "outputs": [{"onnx_name": "score", "function": "y"}],
 "checks": []}
)json";

TEST(Manifest, RoundTripsEveryField) {
  for (const bool binary : {false, true}) {
    const TemporaryDirectory directory;
    WriteManifest(MakeExampleModule(), directory.path(), {.binary_constants = binary});
    const ExpressionModule loaded = ReadManifest(directory / "manifest.json");
    EXPECT_EQ(FormatManifest(loaded), FormatManifest(MakeExampleModule()));
    EXPECT_EQ(ToLiteral(loaded.constants[0].value), "tensor<float>(d0[2]):[0.5,0.5]");
    EXPECT_THAT(ReadFile(directory / "manifest.json"),
                HasSubstr(binary ? R"(m_w.tbf","checksum":")" : R"(m_w.json","checksum":")"));
  }
}

TEST(Manifest, ParsesManifestWithOnlyRequiredKeys) {
  const TemporaryDirectory directory;
  directory.CreateFile("w.json", R"({"values": [1, 2]})");
  const std::string text =
      "\xEF\xBB\xBF// custom" + absl::StrReplaceAll(kMinimalManifest, {{"\n", "\r\n"}});
  EXPECT_TRUE(IsManifest(text));
  const ExpressionModule module = ParseManifest(text, directory.path());
  EXPECT_EQ(FormatListing(module), R"(inputs
  attribute(x): tensor<float>(d0[1],d1[2])  # "x" float[1,2]

constants
  constant(w): tensor<float>(d1[2])

functions
  y: tensor(d0[3])  # "/0/Gemm"
    ...

outputs
  y  # "score" double[3]
)");
  EXPECT_TRUE(module.inputs[0].port.batched);
  EXPECT_THAT(module.constants[0].value.cells.ToDoubles(), ElementsAre(1, 2));
}

TEST(Manifest, ReportsJsonPathOfInvalidField) {
  const TemporaryDirectory directory;
  directory.CreateFile("outside.json", R"({"values": [1, 2]})");
  directory.CreateFile("model/short.json", R"({"values": [1]})");
  const auto get_error = [&](const char* from, const char* to) {
    const std::string text = absl::StrReplaceAll(kMinimalManifest, {{from, to}});
    return CaptureErrorMessage(
        [&] { ReadManifest(directory.CreateFile("model/manifest.json", text)); });
  };
  EXPECT_THAT(get_error(": 1,", ": 2,"),
              HasSubstr("manifest.json: unsupported manifest format_version 2"));
  EXPECT_THAT(get_error("w.json", "../outside.json"), HasSubstr("must be inside the directory"));
  EXPECT_THAT(get_error("w.json", "short.json"),
              AllOf(HasSubstr("constants[0]"), HasSubstr("nested")));
  EXPECT_THAT(get_error("\"r\"", "\"../r\""), HasSubstr("name must be an identifier of letters"));
  EXPECT_THAT(get_error("\"...\"", "3"),
              HasSubstr("functions[0].expression must be a string, got 3"));
  EXPECT_THAT(get_error("\"nodes\"", "\"origins\": [0], \"n\""), HasSubstr("must be less than 0"));
  EXPECT_THAT(get_error("\"function\": \"y\"", "\"function\": \"z\""),
              HasSubstr("undefined function \"z\""));
  EXPECT_THAT(get_error("[]}", "["), HasSubstr("is not JSON"));
}

TEST(Manifest, EscapesControlCharactersAndInvalidUtf8) {
  for (const std::string name : {"a\"}\n../\x1b[2J\xc2\x9b", "blå", "bad\xff\xc0"}) {
    const std::string text = FormatManifest(MakeExampleModule(name));
    EXPECT_TRUE(
        std::ranges::all_of(text, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); }));
    EXPECT_THAT(FormatListing(MakeExampleModule(name)),
                AllOf(Not(HasSubstr("\x1b")), Not(HasSubstr("\xff"))));

    const TemporaryDirectory directory;
    WriteManifest(MakeExampleModule(name), directory.path());
    const ExpressionModule loaded = ReadManifest(directory / "manifest.json");
    EXPECT_THAT(loaded.strings, ElementsAre(name));
    EXPECT_EQ(loaded.inputs[0].port.name, name.starts_with("bad") ? R"(bad\xff\xc0)" : name);
  }
}

ExpressionModule MakeModuleWithConstants(std::vector<ExpressionModule::Constant> constants) {
  ExpressionModule module = MakeExampleModule();
  module.constants = std::move(constants);
  return module;
}

TEST(AtomicFileSet, ReplacesOnlyOwnedFiles) {
  const TemporaryDirectory directory;
  directory.CreateFile("constants/m_custom.json", "custom");
  WriteManifest(MakeModuleWithConstants({MakeConstant("m_a", 1), MakeConstant("m_b", 1)}),
                directory.path());
  const WriteResult written =
      WriteManifest(MakeModuleWithConstants({MakeConstant("m_a", 2)}), directory.path());

  const auto contents = directory.ReadAllFiles();
  EXPECT_THAT(contents, ElementsAre(Key("constants/m_a.json"), Key("constants/m_custom.json"),
                                    Key("manifest.json")));
  EXPECT_THAT(contents.at("constants/m_a.json"), HasSubstr("[2,2]"));
  EXPECT_EQ(written.bytes,
            contents.at("constants/m_a.json").size() + contents.at("manifest.json").size());
  EXPECT_THAT(
      FormatWriteSummary(written, "out"),
      AllOf(HasSubstr("out/manifest.json and 1 more file ("), HasSubstr("removed 1 stale file")));
}

TEST(AtomicFileSet, RequiresForceToOverwriteUnownedFile) {
  const std::string edited = FormatManifest(MakeExampleModule()) + " ";
  for (const char* path : {"manifest.json", "constants/m_w.json"}) {
    const TemporaryDirectory directory;
    directory.CreateFile(path, edited);
    const auto before = directory.ReadAllFiles();
    EXPECT_THAT(CaptureErrorMessage([&] { WriteManifest(MakeExampleModule(), directory.path()); }),
                AllOf(HasSubstr(path), HasSubstr("WriteOptions::force")));
    EXPECT_EQ(directory.ReadAllFiles(), before);
    WriteManifest(MakeExampleModule(), directory.path(), {.force = true});
    EXPECT_NE(ReadFile(directory / path), edited);
  }
}

TEST(AtomicFileSet, WritesManyParts) {
  const TemporaryDirectory directory;
  std::vector<ExpressionModule::Constant> constants;
  for (int i = 0; i < 100; ++i) constants.push_back(MakeConstant(absl::StrCat("m_", i), i));
  WriteManifest(MakeModuleWithConstants(constants), directory.path());
  EXPECT_EQ(ReadManifest(directory / "manifest.json").constants.back().value.cells.LoadCell(0), 99);
}

// Simulates a full disk with a file size limit.
std::string CaptureErrorWithFileSizeLimit(const ExpressionModule& module, const Path& directory) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit reduced_limit = {4096, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &reduced_limit);
  std::string error = CaptureErrorMessage([&] { WriteManifest(module, directory); });
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  return error;
}

TEST(AtomicFileSet, FailedWriteLeavesDirectoryUnchanged) {
  const TemporaryDirectory directory;
  const ExpressionModule large =
      MakeModuleWithConstants({MakeConstant("m_w", 7), MakeConstant("m_large", 7, 10'000)});
  EXPECT_THAT(CaptureErrorWithFileSizeLimit(large, directory / "new/directory"),
              HasSubstr("constants/m_large.json: cannot be written"));
  EXPECT_THAT(directory.ReadAllFiles(), IsEmpty());

  WriteManifest(MakeExampleModule(), directory.path());
  const auto before = directory.ReadAllFiles();
  EXPECT_THAT(CaptureErrorWithFileSizeLimit(large, directory.path()),
              HasSubstr("cannot be written"));
  EXPECT_EQ(directory.ReadAllFiles(), before);
}

// A child process alternately writes two versions until it is killed after a varying delay.
TEST(AtomicFileSet, StaysConsistentWhenWriterIsKilled) {
  const TemporaryDirectory directory;
  const auto make_version = [](double value) {
    ExpressionModule module =
        MakeModuleWithConstants({MakeConstant("m_a", value), MakeConstant("m_b", value),
                                 MakeConstant(value == 0 ? "m_c" : "m_d", value)});
    module.checks[0].bounds.low = value;
    return module;
  };
  WriteManifest(make_version(0), directory.path());
  const auto expected_contents = directory.ReadAllFiles();
  for (int attempt = 0; attempt < 60; ++attempt) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      for (int iteration = 1;; ++iteration)
        WriteManifest(make_version(iteration % 2), directory.path());
    }
    usleep(500 + attempt * 170);
    kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    const ExpressionModule loaded = ReadManifest(directory / "manifest.json");
    for (const ExpressionModule::Constant& constant : loaded.constants) {
      EXPECT_EQ(constant.value.cells.LoadCell(0), loaded.checks[0].bounds.low);
    }
  }
  WriteManifest(make_version(0), directory.path());
  EXPECT_EQ(directory.ReadAllFiles(), expected_contents);
}

}  // namespace
}  // namespace oi
