#include "base/files.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "test/support/errors.h"
#include "test/support/temporary_directory.h"

namespace oi {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

TEST(Files, ReadsEmptyAndBinaryFiles) {
  const TemporaryDirectory directory;
  for (const std::string& bytes : {std::string(), std::string("a\0b", 3)}) {
    const Path path = directory.CreateFile("blå bær", bytes);
    EXPECT_EQ(ReadFile(path), bytes);
    EXPECT_EQ(InputFile(path).ReadPrefix(), bytes);
  }
}

TEST(Files, ReadFailsIfFileIsTruncatedWhileOpen) {
  const TemporaryDirectory directory;
  const InputFile file(directory.CreateFile("model", std::string(1 << 20, 'x')));
  EXPECT_EQ(file.Read(5, 2), "xx");
  std::filesystem::resize_file(file.path(), 10);
  EXPECT_THAT(CaptureErrorMessage([&] { file.ReadAll(); }), HasSubstr("truncated"));
}

TEST(Files, ReportsCauseOfReadError) {
  const TemporaryDirectory directory;
  ASSERT_EQ(mkfifo((directory / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(CaptureErrorMessage([&] { ReadFile(directory / "pipe"); }),
              HasSubstr("pipe or a device"));
  EXPECT_THAT(CaptureErrorMessage([&] { ReadFile(directory / "a\nb"); }),
              HasSubstr("a\\x0ab: no such file"));
  EXPECT_THAT(CaptureErrorMessage([&] { ReadFile(directory.path()); }),
              HasSubstr("got a directory"));
  EXPECT_THAT(CaptureErrorMessage(
                  [&] { ReadFile(directory.CreateFile("big", "12345"), {.file_bytes = 4}); }),
              HasSubstr(R"(Options::limits = {{"file_bytes", )"));
}

TEST(Files, RejectsPathsThatEscapeTheDirectory) {
  const TemporaryDirectory directory;
  const Path outside = directory.CreateFile("model2/other", "");
  const Path inside = directory.CreateFile("model/weights/a", "");
  fs::create_symlink("weights/a", directory / "model/internal");
  fs::create_symlink(outside, directory / "model/external");
  fs::create_symlink(outside.parent_path(), directory / "model/external_directory");
  const auto get_error = [&](const std::string& name) {
    return CaptureErrorMessage([&] { ResolveInsideDirectory(directory / "model", name); });
  };

  EXPECT_EQ(ResolveInsideDirectory(directory / "model", "./internal"), inside);
  EXPECT_THAT(get_error("../model2/other"), HasSubstr("must be inside the directory"));
  EXPECT_THAT(get_error(outside), HasSubstr("must be inside the directory"));
  EXPECT_THAT(get_error(std::string("internal\0x", 10)), HasSubstr("must be inside the directory"));
  EXPECT_THAT(get_error("external"), HasSubstr("points outside its directory"));
  EXPECT_THAT(get_error("external_directory/other"), HasSubstr("points outside its directory"));
  EXPECT_THAT(get_error("missing"), HasSubstr("no such file"));
}

TEST(Files, SnapshotSymlinksResolveOnlyToBlobsOfSameRepository) {
  const TemporaryDirectory directory;
  const Path blob = directory.CreateFile("repository/blobs/1f", "");
  const Path snapshot = directory / "repository/snapshots/ab/onnx";
  fs::create_directories(snapshot);
  fs::create_symlink("../../../blobs/1f", snapshot / "own");
  fs::create_symlink(directory.CreateFile("another/blobs/2e", ""), snapshot / "foreign");

  EXPECT_EQ(ResolveInsideDirectory(snapshot, "own"), blob);
  EXPECT_THAT(CaptureErrorMessage([&] { ResolveInsideDirectory(snapshot, "foreign"); }),
              HasSubstr("points outside its directory"));
}

TEST(Files, UncommittedWriteLeavesDirectoryUnchanged) {
  const TemporaryDirectory directory;
  FileWriter(directory.CreateFile("existing", "old")).Write("new");
  EXPECT_THAT(directory.ReadAllFiles(), ElementsAre(Pair("existing", "old")));
}

}  // namespace
}  // namespace oi
