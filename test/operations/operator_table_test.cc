#include "operations/operator_table.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/str_join.h"
#include "base/files.h"
#include "test/support/errors.h"
#include "test/support/temporary_directory.h"

namespace oi::ops {
namespace {

using ::testing::HasSubstr;

// Maps each unsupported reason to the Markdown names of the operators in `group` that have it. The
// empty reason maps to the supported operators, each with its first opset.
std::map<std::string, std::vector<std::string>> GroupNamesByReason(const OperatorGroup& group) {
  std::map<std::pair<std::string, std::string>, std::vector<int>> versions;
  for (const Operator& entry : group.operators) {
    versions[{entry.unsupported_reason == nullptr ? "" : entry.unsupported_reason, entry.name}]
        .push_back(entry.since_version);
  }
  std::map<std::string, std::vector<std::string>> names_by_reason;
  for (const auto& [key, since_versions] : versions) {
    const auto& [reason, name] = key;
    names_by_reason[reason].push_back(
        absl::StrCat("`", name, "`", reason.empty() ? absl::StrCat(" ", since_versions[0]) : ""));
  }
  return names_by_reason;
}

std::string GenerateDocumentation() {
  std::string supported_rows;
  std::string unsupported_rows;
  for (const OperatorGroup& group : GetOperatorGroups()) {
    const std::string domain = *group.domain == '\0' ? "ai.onnx" : group.domain;
    for (const auto& [reason, names] : GroupNamesByReason(group)) {
      absl::StrAppend(reason.empty() ? &supported_rows : &unsupported_rows, "| ", domain, " | ",
                      reason.empty() ? group.title : reason, " | ", absl::StrJoin(names, ", "),
                      " |\n");
    }
  }
  return absl::StrCat(
      "# Operators\n\n"
      "<!-- Generated from the operator table up to \"Notes\": ONNX_IMPORT_UPDATE=1 "
      "scripts/test -->\n\n"
      "Each operator is supported in every version from the opset beside its name, up to opset ",
      GetLatestOpset(""), " of\n`ai.onnx` and ", GetLatestOpset("ai.onnx.ml"),
      " of `ai.onnx.ml`. [Importing](importing.md) has the rules that apply to all operators, and\n"
      "[test/conformance/unsupported](../test/conformance/unsupported) lists the ONNX test cases "
      "that are rejected.\n\n"
      "| Domain | Group | Operators |\n| --- | --- | --- |\n",
      supported_rows,
      "\n## Unsupported\n\n| Domain | Reason and fix | Operators |\n| --- | --- | --- |\n",
      unsupported_rows);
}

TEST(OperatorTable, MatchesDocumentation) {
  const std::string page = ReadFile("docs/operators.md");
  const size_t notes_offset = page.find("\n## Notes\n");
  ASSERT_NE(notes_offset, std::string::npos);
  const std::string expected = GenerateDocumentation() + page.substr(notes_offset);
  if (std::getenv("ONNX_IMPORT_UPDATE") != nullptr) WriteFile("docs/operators.md", expected);
  EXPECT_EQ(ReadFile("docs/operators.md"), expected);
}

TEST(OperatorTable, HasNoDuplicateEntries) {
  std::set<std::tuple<std::string, std::string, int>> seen;
  for (const OperatorGroup& family : GetOperatorGroups()) {
    for (const Operator& entry : family.operators) {
      EXPECT_TRUE(seen.emplace(family.domain, entry.name, entry.since_version).second)
          << entry.name;
    }
  }
}

TEST(OperatorTable, SelectsEntryByOpset) {
  EXPECT_EQ(FindOperator("", "Clip", 10).since_version, 1);
  EXPECT_EQ(FindOperator("", "Clip", 11).since_version, 11);
  EXPECT_THAT(CaptureErrorMessage([] { FindOperator("", "Gelu", 19); }),
              HasSubstr("introduced in opset 20"));
  EXPECT_EQ(GetOperatorVersion("", "Gather", 17), 13);
}

}  // namespace
}  // namespace oi::ops
