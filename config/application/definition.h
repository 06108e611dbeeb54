// The format shared by a rank profile and a `.model`: a block of inputs, constants and functions
// that references constant and expression files.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "config/application.h"
#include "config/atomic_file_set.h"
#include "config/codegen.h"

namespace oi {

struct DefinitionFile {
  std::string path;
  std::string keyword;                // `rank-profile` or `model`.
  std::string parent;                 // The rank profile that it inherits, if any.
  std::vector<std::string> preamble;  // Formatted blocks that precede the constants.

  std::function<AtomicFileSet::Part(const ExpressionModule::Constant&)> make_constant_part;
  std::function<std::string(const ExpressionModule::Constant&)> format_constant_name;
  std::string expression_prefix;  // The path prefix of each expression file.

  // The directories against which Vespa resolves file references. Each is empty or ends with `/`.
  std::string constant_base_directory;
  std::string expression_base_directory;
};

WriteResult WriteDefinition(const CodegenResult& code, const DefinitionFile& definition,
                            const Path& application, const DeploymentOptions& options);

// Returns `title { lines }`, indented, or an empty string if `lines` is empty.
std::string FormatBlock(const std::string& title, const std::vector<std::string>& lines);

// Returns a warning that Vespa skips the run-time checks, or an empty string if there are none.
std::string FormatChecksWarning(const ExpressionModule& module);

}  // namespace oi
