#include "api/package/import_record.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "api/columns.h"
#include "api/exceptions.h"
#include "api/settings.h"
#include "base/error.h"
#include "onnx_import/text.h"
#include "tensor/vespa_strings.h"

namespace onnx_import {
namespace {

namespace fs = std::filesystem;

// The record names a larger constant without its value.
constexpr size_t kMaxRecordedCells = 1 << 16;

// The record's "source" entry. Names and paths are escaped with Printable.
struct RecordedSource {
  std::string file;  // Relative to the package, or empty for a model in memory.
  std::string name;  // Before its conversion to an identifier.
  std::string identifier;
  bool is_named = false;  // Whether the user chose `name`.
  std::string checksum;
  std::vector<std::string> default_inputs;  // The inputs with neither a binding nor a constant.
  std::vector<std::string> unrecorded_constants;
};

Json ParseEntry(const oi::ImportRecord& record, const char* key) {
  const auto entry = record.find(key);
  return entry == record.end() ? Json::object() : ParseJson(entry->second);
}

// Returns nullopt if an edit has made the entry invalid. The file's checksum then protects it.
std::optional<RecordedSource> ParseSource(const oi::ImportRecord& record) {
  try {
    const Json json = ParseEntry(record, "source");
    const std::vector<std::string> none;
    return RecordedSource{json.value("file", ""),
                          json.at("name"),
                          json.at("identifier"),
                          json.value("is_named", false),
                          json.at("checksum"),
                          json.value("default_inputs", none),
                          json.value("unrecorded_constants", none)};
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const oi::Error&) {
    return std::nullopt;
  }
}

const std::string& GetModelName(const PackageImport& request) {
  return request.options.name.empty() ? request.source.default_name : request.options.name;
}

// Relative, so that the record is the same in every checkout of a project.
std::string FormatSourcePath(const PackageImport& request) {
  if (request.source.path.empty()) return "";
  const fs::path application = fs::absolute(request.application / ".").lexically_normal();
  return Printable(request.source.path.lexically_normal().lexically_relative(application).native());
}

bool IsSameFile(const PackageImport& request, const RecordedSource& recorded) {
  std::error_code ignored_error;
  return !recorded.file.empty() &&
         (recorded.file == FormatSourcePath(request) ||
          fs::equivalent(request.application / recorded.file, request.source.path, ignored_error));
}

// An explicit name identifies a model. A default name does so only together with the file's path
// or contents.
bool IsSameModel(const PackageImport& request, const RecordedSource& recorded) {
  const std::string& name = GetModelName(request);
  const bool is_named = !request.options.name.empty();
  if (IsSameFile(request, recorded)) return true;
  if (recorded.name == Printable(name))
    return is_named || recorded.checksum == request.source.checksum;
  return is_named && !recorded.is_named && name == oi::SanitizeIdentifier(name);
}

// Returns the definition that `request` replaces. Without a name, that may be one to which the same
// file was imported under another name.
std::optional<oi::RecordedImport> FindEarlierImport(const PackageImport& request) {
  const std::string identifier = oi::SanitizeIdentifier(GetModelName(request));
  const std::string& schema = request.write_options.schema;
  std::vector<oi::RecordedImport> same_name;
  std::vector<oi::RecordedImport> same_file;
  for (oi::RecordedImport& earlier : FindRecordedImports(request.application, request.dialect)) {
    if (!DescribeImport(request.application, earlier)) continue;
    if (!schema.empty() && !earlier.schema.empty() && schema != earlier.schema) continue;
    if (earlier.path.stem() == identifier) {
      same_name.push_back(std::move(earlier));
    } else if (request.options.name.empty() && IsSameFile(request, *ParseSource(earlier.record))) {
      same_file.push_back(std::move(earlier));
    }
  }
  const auto is_update = [&](const oi::RecordedImport& earlier) {
    return IsSameModel(request, *ParseSource(earlier.record));
  };
  if (std::ranges::any_of(same_name, is_update) || same_file.empty() ||
      request.write_options.reset_settings) {
    // With several, the schema is not given, which writing the profile reports.
    return same_name.size() == 1 ? std::optional(same_name[0]) : std::nullopt;
  }
  if (same_file.size() == 1) return same_file[0];
  oi::Setting selection = {"name", "", same_file[0].path.stem()};
  if (same_file[1].path.stem() == selection.value) selection = {"schema", "", same_file[0].schema};
  throw oi::MakeError(oi::ErrorCode::kInvalidOption,
                      "the package has several imports of this file, such as {} and {}",
                      FormatPath(same_file[0].path), FormatPath(same_file[1].path))
      .AddFix("select one with", selection);
}

bool MatchesInput(const Binding& binding, const std::string& input) {
  return input == binding.pattern || RE2::FullMatch(input, RE2(binding.pattern, RE2::Quiet));
}

// Removes the bindings that are not the first match for any of `inputs`, and the inputs that match.
void RemoveUnusedBindings(std::vector<Binding>& bindings, std::set<std::string>& inputs) {
  std::vector<Binding> used;
  for (Binding& binding : bindings) {
    const RE2 pattern(binding.pattern, RE2::Quiet);
    const auto matches = [&](const std::string& input) {
      return input == binding.pattern || RE2::FullMatch(input, pattern);
    };
    if (std::erase_if(inputs, matches) > 0) used.push_back(std::move(binding));
  }
  bindings = std::move(used);
}

std::set<std::string> GetInputNames(const ModelSource& source) {
  std::set<std::string> names;
  for (const auto& [name, input] : source.inputs) names.insert(name);
  return names;
}

std::vector<std::string> FindDefaultInputs(const ModelSource& source, Options options) {
  std::set<std::string> unbound = GetInputNames(source);
  RemoveUnusedBindings(options.bindings, unbound);
  std::vector<std::string> names;
  for (const std::string& name : unbound) {
    if (source.inputs.at(name).is_required && !options.constants.contains(name))
      names.push_back(name);
  }
  return names;
}

bool SetsShape(const Options& options, const std::string& input) {
  return options.shapes.contains(input) || options.samples.contains(input) ||
         options.constants.contains(input);
}

bool BindsByName(const Options& options, const std::string& input) {
  return std::ranges::contains(options.bindings, input, &Binding::pattern);
}

// Removes the recorded settings that `request` overrides, or that name nothing in its model.
void RemoveInapplicableSettings(const PackageImport& request, Options& recorded) {
  const Options& options = request.options;
  const auto& inputs = request.source.inputs;
  std::set<std::string> symbols;
  std::set<std::string> overridden_symbols;
  std::set<std::string> resized_inputs;
  for (const auto& [name, input] : inputs) {
    if (SetsShape(options, name)) resized_inputs.insert(name);
    for (const std::optional<std::string>& symbol : input.symbols) {
      if (!symbol) continue;
      symbols.insert(*symbol);
      if (SetsShape(options, name) || options.dims.contains(*symbol))
        overridden_symbols.insert(*symbol);
      if (options.dims.contains(*symbol)) resized_inputs.insert(name);
    }
  }
  std::erase_if(recorded.dims, [&](const auto& entry) {
    return !symbols.contains(entry.first) || overridden_symbols.contains(entry.first);
  });
  std::erase_if(recorded.shapes, [&](const auto& entry) {
    return !inputs.contains(entry.first) || resized_inputs.contains(entry.first);
  });
  std::erase_if(recorded.constants, [&](const auto& entry) {
    return !inputs.contains(entry.first) || options.constants.contains(entry.first) ||
           BindsByName(options, entry.first);
  });
  std::erase_if(recorded.limits,
                [&](const auto& entry) { return options.limits.contains(entry.first); });
  if (!options.name.empty()) recorded.name.clear();
  if (!options.outputs.empty()) recorded.outputs.clear();

  std::set<std::string> unbound = GetInputNames(request.source);
  std::vector<Binding> own_bindings = options.bindings;
  RemoveUnusedBindings(own_bindings, unbound);
  RemoveUnusedBindings(recorded.bindings, unbound);
}

// Returns an input name or a pattern of `recorded` that matches no input of `source`, if any.
std::optional<std::string> FindUnmatchedSetting(const ModelSource& source,
                                                const Options& recorded) {
  for (const Binding& binding : recorded.bindings) {
    if (source.inputs.contains(binding.pattern)) continue;
    const auto matches = [&](const auto& input) { return MatchesInput(binding, input.first); };
    if (std::ranges::none_of(source.inputs, matches)) return binding.pattern;
  }
  for (const auto& [name, value] : recorded.constants) {
    if (!source.inputs.contains(name)) return name;
  }
  return std::nullopt;
}

// Rejects an input that would get the default binding because its recorded setting is unusable.
void CheckDefaultInputs(const PackageImport& request, const RecordedSource& source,
                        const std::optional<std::string>& unmatched_setting) {
  const auto add_fixes = [&](const oi::Error& error, const std::string& input) {
    return error.AddFix("ignore the recorded settings with", {"reset_settings"})
        .AddContext(oi::ContextKind::kInput, input);
  };
  for (const auto& [input, declaration] : request.source.inputs) {
    if (!std::ranges::contains(source.unrecorded_constants, Printable(input)) ||
        request.options.constants.contains(input) || BindsByName(request.options, input)) {
      continue;
    }
    throw add_fixes(oi::MakeError(oi::ErrorCode::kInvalidOption,
                                  "it is a constant in {}, which does not record its value",
                                  FormatPath(request.earlier_import))
                        .AddFix("set it again with", {"constants", input}),
                    input);
  }
  if (!unmatched_setting) return;
  const std::set<std::string> known(source.default_inputs.begin(), source.default_inputs.end());
  for (const std::string& input : FindDefaultInputs(request.source, request.options)) {
    if (known.contains(Printable(input))) continue;
    throw add_fixes(
        oi::MakeError(oi::ErrorCode::kInvalidOption,
                      "it is new and has no binding, and the setting for {} in {} matches no input",
                      Quoted(*unmatched_setting), FormatPath(request.earlier_import))
            .AddFix("bind it with", {"bindings", input, "FEATURE"}),
        input);
  }
}

// Passing a name that is in use would update that model.
std::string FindUnusedName(const fs::path& definition) {
  for (int suffix = 2;; ++suffix) {
    std::string name = std::format("{}_{}", definition.stem().native(), suffix);
    if (!fs::exists(definition.parent_path() / (name + definition.extension().native())))
      return name;
  }
}

// Whether `port` has a size that only a setting or a sample can provide.
bool HasChosenSize(const ModelSource::Input& input, const oi::Port& port) {
  for (size_t axis = port.batched ? 1 : 0; axis < input.symbols.size(); ++axis) {
    if (input.symbols[axis]) return true;
  }
  return !input.has_rank;
}

}  // namespace

void CheckSameModel(const PackageImport& request, const fs::path& definition,
                    const oi::ImportRecord& record) {
  const std::optional<RecordedSource> source = ParseSource(record);
  if (!source || IsSameModel(request, *source)) return;
  const std::string identifier = definition.stem();
  oi::Setting update = {"name", "", source->is_named ? source->name : identifier};
  if (update.value.contains('\\')) update = {"force"};  // The name may have been escaped.
  throw oi::MakeError(oi::ErrorCode::kFileConflict,
                      "the name {} belongs to a different model: {} was imported from {}",
                      Quoted(identifier), FormatPath(definition),
                      source->file.empty()
                          ? "memory"
                          : FormatPath((request.application / source->file).lexically_normal()))
      .AddFix("add this model beside it with", {"name", "", FindUnusedName(definition)})
      .AddFix("update that model with", update);
}

void ReuseRecordedSettings(PackageImport& request) {
  const std::optional<oi::RecordedImport> earlier = FindEarlierImport(request);
  if (!earlier) return;
  if (!request.write_options.force) CheckSameModel(request, earlier->path, earlier->record);
  if (IsSameModel(request, *ParseSource(earlier->record)) && !request.write_options.reset_settings)
    ApplyRecordedSettings(request, *earlier);
}

std::optional<PackagedModel> DescribeImport(const fs::path& application,
                                            const oi::RecordedImport& earlier) {
  const std::optional<RecordedSource> source = ParseSource(earlier.record);
  // A copy that the user has renamed is not a record of an import.
  if (!source || source->identifier != earlier.path.stem()) return std::nullopt;
  return PackagedModel{application, earlier.path, source->identifier, earlier.schema,
                       source->file.empty()
                           ? fs::path()
                           : (fs::absolute(application) / source->file).lexically_normal()};
}

void ApplyRecordedSettings(PackageImport& request, const oi::RecordedImport& earlier) {
  const RecordedSource source = *ParseSource(earlier.record);
  WriteOptions& write_options = request.write_options;
  request.earlier_import = earlier.path;
  write_options.schema = earlier.schema;
  write_options.binary_constants |= earlier.record.contains("tbf");
  if (write_options.inherits.empty() && earlier.record.contains("inherits"))
    write_options.inherits = earlier.record.at("inherits");
  try {
    request.reused = DecodeSettings(ParseEntry(earlier.record, "settings"), request.application);
  } catch (const std::exception&) {
    throw GetCurrentError()
        .AddFix("ignore the recorded settings with", {"reset_settings"})
        .AddContext(oi::ContextKind::kFile, earlier.path.native());
  }
  const std::optional<std::string> unmatched = FindUnmatchedSetting(request.source, request.reused);
  RemoveInapplicableSettings(request, request.reused);
  request.options = MergeOptions(std::move(request.options), request.reused);
  for (const auto& [input, value] : request.reused.constants) request.options.samples.erase(input);
  CheckDefaultInputs(request, source, unmatched);
}

std::optional<RecordedFile> FindRecordedFile(const oi::ImportRecord& record) {
  const std::optional<RecordedSource> source = ParseSource(record);
  if (!source || source->file.empty()) return std::nullopt;
  return RecordedFile{source->file, source->checksum};
}

oi::ImportRecord MakeImportRecord(const PackageImport& request, const oi::Program& program) {
  Options settings = request.options;
  std::set<std::string> unbound = GetInputNames(request.source);
  RemoveUnusedBindings(settings.bindings, unbound);
  // The file is read again, since retraining may reorder the columns.
  for (Binding& binding : settings.bindings) {
    if (const std::optional<fs::path> file = GetColumnFile(binding))
      binding.feature = "@" + fs::relative(*file, fs::absolute(request.application)).native();
  }
  for (const oi::Program::Input& input : program.inputs) {
    const auto declared = request.source.inputs.find(input.port.name);
    if (settings.samples.contains(input.port.name) && declared != request.source.inputs.end() &&
        HasChosenSize(declared->second, input.port)) {
      settings.shapes.emplace(input.port.name, input.port.shape.ToVector());
    }
  }

  Json source = {{"name", Printable(GetModelName(request))}, {"identifier", program.name}};
  if (!settings.name.empty()) source["is_named"] = true;
  if (!request.source.path.empty()) source["file"] = FormatSourcePath(request);
  source["checksum"] = request.source.checksum;
  if (!settings.bindings.empty() || !settings.constants.empty()) {
    for (const std::string& input : FindDefaultInputs(request.source, settings))
      source["default_inputs"].push_back(Printable(input));
  }
  for (const auto& [input, value] : request.options.constants) {
    // Nested lists do not preserve the shape of an empty tensor.
    const size_t cell_count = value.elements().size;
    if (cell_count <= kMaxRecordedCells && (cell_count > 0 || value.shape().size() == 1)) continue;
    source["unrecorded_constants"].push_back(Printable(input));
    settings.constants.erase(input);
  }
  oi::ImportRecord record = {{"source", FormatJson(source)},
                             {"settings", FormatJson(EncodeSettings(settings))}};
  if (request.write_options.binary_constants) record["tbf"] = "true";
  if (!request.write_options.inherits.empty())
    record["inherits"] = Printable(request.write_options.inherits);
  return record;
}

}  // namespace onnx_import
