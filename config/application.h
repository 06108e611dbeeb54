// Adds a model to a Vespa application package. docs/deploying.md shows the files.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "config/atomic_file_set.h"
#include "config/codegen.h"
#include "expression/program.h"

namespace oi {

// What a later import of the same model needs to know. It is stored in comments of the profile or
// `.model`, so it is replaced atomically with them, and Vespa ignores it. A key is an identifier,
// and a value is one line of ASCII.
using ImportRecord = std::map<std::string, std::string>;

// Where the size of an input's axis came from.
struct AxisSource {
  bool is_symbolic = false;  // Whether the model accepts any size.
  bool is_stated = false;    // Whether the user set the size.
};

// Keyed by input name. An axis without an entry has a size that the model fixes.
using AxisSources = std::map<std::string, std::vector<AxisSource>>;

struct DeploymentOptions : FileSetOptions {
  ImportRecord record = {};
  // If set, is called with the package locked, and may throw to keep an existing definition.
  std::function<void(const Path& definition, const ImportRecord&)> check_existing_record = {};

  // Only for a rank profile.
  std::string parent = {};  // The profile that it inherits.
  AxisSources axis_sources = {};
};

struct RecordedImport {
  Path path;           // Of the profile or `.model`. Its stem is the model's name.
  std::string schema;  // Empty for a `.model`.
  ImportRecord record;
};

// Returns the definitions in `application` that have a record, sorted by path.
std::vector<RecordedImport> FindRecordedImports(const Path& application, Dialect dialect);

struct Deployment {
  WriteResult written;
  std::string usage;  // The required additions to the schema or services.xml, and a usage example.
};

// Rejects a model that Vespa cannot deploy in any package, such as one with excessive feature
// depth. WriteProfile and WriteModel call it.
void CheckDeployable(const CodegenResult& code);

// Writes schemas/SCHEMA/NAME.profile, a rank profile to inherit from. An empty `schema` selects the
// application's only schema. The inputs are read with the types that the package declares.
Deployment WriteProfile(const Program& program, const Path& application, const std::string& schema,
                        const DeploymentOptions& options = {});

// Writes models/NAME.model, for stateless evaluation.
Deployment WriteModel(const Program& program, const Path& application,
                      const DeploymentOptions& options = {});

}  // namespace oi
