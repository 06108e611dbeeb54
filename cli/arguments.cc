#include "arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <functional>

#include "commands.h"
#include "onnx_import/text.h"
#include "terminal.h"

namespace onnx_import::cli {
namespace {

constexpr const char* kOverview = R"(Commands, each with its own --help:
  onnx-import MODEL              emit ranking expressions, or a rank profile
  onnx-import migrate APP        move a Vespa application off ONNX Runtime
  onnx-import inspect MODEL      show inputs, outputs, costs, and import errors
  onnx-import run MODEL          score tensors
  onnx-import verify CASE_DIR    compare with stored results
  onnx-import bench MODEL        time loading and scoring
  onnx-import eval EXPRESSION    evaluate a ranking expression

Exit status: 0 on success, 1 for an error or a mismatch, 2 for a usage error.

)";

constexpr const char* kTokenInputPattern =
    "(?i).*(input_(word_)?ids|type_ids|segment_ids|attention_mask|input_mask).*";

[[noreturn]] void ThrowUsageError(const std::string& message) {
  throw CLI::ValidationError(message);
}

// Adds a repeatable flag with one value, and calls `handler` for each occurrence.
CLI::Option* AddRepeatedFlag(CLI::App& app, const std::string& flag, const std::string& metavar,
                             const std::string& help,
                             const std::function<void(const std::string&)>& handler) {
  const auto handle_all = [handler](const CLI::results_t& values) {
    std::ranges::for_each(values, handler);
    return true;
  };
  return app.add_option(flag, handle_all, help)->type_name(metavar)->take_all();
}

using KeyValueHandler = std::function<void(const std::string& key, const std::string& value)>;

// Adds a repeatable `KEY=VALUE` flag. Splits at the first `=` if the value is a file or a literal,
// which may contain `=`. Otherwise splits at the last, so that the key may contain it.
CLI::Option* AddKeyValueFlag(CLI::App& app, const std::string& flag, const std::string& metavar,
                             const std::string& help, const KeyValueHandler& handler) {
  return AddRepeatedFlag(app, flag, metavar, help, [=](const std::string& text) {
    size_t split = metavar.ends_with("=FILE") || metavar.ends_with("=LITERAL") ? text.find('=')
                                                                               : text.rfind('=');
    split = std::min(split, text.find("=@"));  // Precedes the path of a file with column names.
    if (split == 0 || split == std::string::npos) {
      ThrowUsageError(flag + ": expected " + metavar + ", got " + Quoted(text));
    }
    handler(text.substr(0, split), text.substr(split + 1));
  });
}

template <typename Value>
void SetOnce(std::map<std::string, Value>& values, const std::string& key, const Value& value) {
  if (values.emplace(key, value).first->second != value) {
    ThrowUsageError("conflicting values for " + Quoted(key));
  }
}

int64_t ParseNonNegativeInteger(const std::string& text) {
  int64_t number = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end || number < 0) {
    ThrowUsageError("expected a non-negative integer, got " + Quoted(text));
  }
  return number;
}

// Returns the index of `value` in `choices`.
size_t ParseChoice(const std::string& flag, const std::string& value,
                   const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, value);
  if (found == choices.end()) {
    ThrowUsageError(flag + ": expected " + CLI::detail::join(choices, "|") + ", got " +
                    Quoted(value) + FormatSuggestion(value, choices));
  }
  return found - choices.begin();
}

// Rejects an empty path, which usually comes from an unset shell variable.
void AddPathFlag(CLI::App& app, const std::string& flag, const std::string& metavar,
                 const std::string& help, std::string& path) {
  app.add_option(flag, path, help)->type_name(metavar)->check([](const std::string& value) {
    return value.empty() ? "the path is empty" : "";
  });
}

void AddLimitFlag(CLI::App& app, Arguments& arguments) {
  AddKeyValueFlag(app, "--limit", "NAME=N", "Set a resource limit", [&](auto& name, auto& text) {
    SetOnce(arguments.options.limits, name, ParseNonNegativeInteger(text));
  });
}

void AddImportFlags(CLI::App& app, Arguments& arguments) {
  Options& options = arguments.options;
  app.option_defaults()->group("Import");
  AddKeyValueFlag(
      app, "--dim", "NAME=SIZE", "Set a symbolic dimension; the batch axis defaults to 1",
      [&](auto& name, auto& size) { SetOnce(options.dims, name, ParseNonNegativeInteger(size)); });
  AddKeyValueFlag(app, "--max-dim", "NAME=SIZE",
                  "Accept any size of a dimension up to this bound; not for emitting",
                  [&](auto& name, auto& size) {
                    SetOnce(options.max_dims, name, ParseNonNegativeInteger(size));
                  });
  AddKeyValueFlag(app, "--shape", "INPUT=2x3", "Set an input's full shape",
                  [&](auto& input, auto& text) {
                    const Result<Shape> shape = Options::ParseShape(text);
                    if (!shape) ThrowUsageError(shape.error().what());
                    SetOnce(options.shapes, input, *shape);
                  });
  AddKeyValueFlag(app, "--const", "INPUT=FILE", "Make an input a constant, from .pb, .npy or JSON",
                  [&](auto& input, auto& path) { SetOnce(arguments.constants, input, path); });
  AddKeyValueFlag(
      app, "--bind", "PATTERN=FEATURE",
      R"(Read inputs from a feature, 'q_(.*)=query(\1)', or from the columns that @FILE or @metadata names)",
      [&](auto& pattern, auto& feature) { options.bindings.push_back({pattern, feature}); });
  AddRepeatedFlag(app, "--tokens", "QUERY,FIELD",
                  "Build a transformer's inputs from token features: 'query(q),attribute(t)'",
                  [&](auto& sources) {
                    options.bindings.push_back({kTokenInputPattern, "tokens(" + sources + ")"});
                  });
  AddRepeatedFlag(app, "--output", "NAME[=ALIAS]",
                  "Keep only this output, or any value of the graph",
                  [&](auto& name) { options.outputs.push_back(name); });
  app.add_option("--name", options.name, "Prefix of generated names; the file's stem by default")
      ->type_name("NAME");
  AddPathFlag(app, "--config", "FILE", "Read these settings from JSON", arguments.config);
  AddLimitFlag(app, arguments);
  app.option_defaults()->group("Options");
}

void AddModelArguments(CLI::App& app, Arguments& arguments, const std::string& data_help) {
  app.add_option("MODEL", arguments.model, "An .onnx or .ort file, or an emitted manifest.json")
      ->type_name("")
      ->required();
  AddPathFlag(app, "--data", "DIR", data_help, arguments.data_directory);
  AddImportFlags(app, arguments);
}

void AddOutputFlags(CLI::App& app, Arguments& arguments, const std::string& help) {
  AddPathFlag(app, "-o", "PATH", help, arguments.output_path);
  app.add_flag("--force", arguments.write_options.force,
               "Replace edited files, and files that onnx-import did not write");
}

void AddEngineFlags(CLI::App& app, Arguments& arguments) {
  AddRepeatedFlag(app, "--simd", "baseline|avx2|avx512",
                  "Select the SIMD target; the widest by default", [&](auto& name) {
                    ParseChoice("--simd", name, {"baseline", "avx2", "avx512"});
                    arguments.options.simd = name;
                  });
  AddRepeatedFlag(app, "--precision", "float32|int16",
                  "The number format of matrix products; float32 by default", [&](auto& name) {
                    ParseChoice("--precision", name, {"float32", "int16"});
                    arguments.options.precision = name;
                  });
  AddRepeatedFlag(app, "--threads", "N", "Threads that share one call; 1 by default",
                  [&](auto& text) {
                    const int64_t count = ParseNonNegativeInteger(text);
                    if (count < 1 || count > 256) {
                      ThrowUsageError("--threads: expected 1 to 256, got " + text);
                    }
                    arguments.options.threads = static_cast<int>(count);
                  });
}

void AddPerDocumentFlag(CLI::App& app, Arguments& arguments) {
  app.add_flag("--per-document", arguments.options.per_document,
               "Import for one document, and treat each row of the data as a document");
}

constexpr const char* kDataFlagHelp = "Read the input sizes from input_K.pb";

void DefineEmit(CLI::App& app, Arguments& arguments) {
  AddRepeatedFlag(app, "--emit", "expr|json|profile|model|ops|dot|ir",
                  "The output format; expr by default", [&](auto& name) {
                    const size_t choice = ParseChoice(
                        "--emit", name, {"expr", "json", "profile", "model", "dot", "ir", "ops"});
                    arguments.format =
                        name == "ops" ? std::nullopt : std::optional(static_cast<Format>(choice));
                  });
  AddOutputFlags(app, arguments,
                 "A file; a directory for json; an application package for profile and model");
  app.add_option("--schema", arguments.write_options.schema,
                 "The schema that contains the rank profile")
      ->type_name("NAME");
  app.add_option("--inherits", arguments.write_options.inherits,
                 "The rank profile that the generated one inherits")
      ->type_name("PARENT");
  app.add_flag("--tbf", arguments.write_options.binary_constants,
               "Write every constant in Vespa's binary format");
  app.add_flag("--reset-settings", arguments.write_options.reset_settings,
               "Ignore the settings that the package records from an earlier import");
  AddModelArguments(app, arguments, kDataFlagHelp);
  AddPerDocumentFlag(app, arguments);
  app.callback([&] {
    if (app.count("--emit") == 0 && !arguments.write_options.schema.empty()) {
      ThrowUsageError("--schema applies only to a rank profile; add --emit profile");
    }
    const bool profile = arguments.format == Format::kProfile;
    if (!profile && app.count("--inherits") > 0) {
      ThrowUsageError("--inherits applies only to a rank profile; add --emit profile");
    }
    if ((profile || arguments.format == Format::kModel) && arguments.writes_to_stdout()) {
      ThrowUsageError(
          "--emit profile and --emit model write several files; specify the application package "
          "with -o");
    }
  });
}

void DefineMigrate(CLI::App& app, Arguments& arguments) {
  app.add_option("APP", arguments.application, "The application package, which is not changed")
      ->type_name("")
      ->required();
  AddOutputFlags(app, arguments, "The directory of the migrated copy");
  app.add_flag("--dry-run")->description("Print the diff instead of writing")->excludes("-o");
  app.add_flag("--json", arguments.json, "Print JSON");
  AddPathFlag(app, "--bundle", "JAR", "The onnx-import.jar for embedders", arguments.bundle);
  AddLimitFlag(app, arguments);
  app.callback([&] {
    if (arguments.writes_to_stdout() && app.count("--dry-run") == 0)
      ThrowUsageError("specify the output directory with -o, or pass --dry-run");
  });
}

void DefineInspect(CLI::App& app, Arguments& arguments) {
  app.add_flag("--json", arguments.json, "Print JSON, including every node and variable");
  AddModelArguments(app, arguments, kDataFlagHelp);
  AddPerDocumentFlag(app, arguments);
}

void DefineRun(CLI::App& app, Arguments& arguments) {
  AddKeyValueFlag(app, "--input", "NAME=FILE", "Read an input from .pb, .npy or JSON",
                  [&](auto& input, auto& path) { SetOnce(arguments.inputs, input, path); });
  AddModelArguments(app, arguments, "Read the inputs from input_K.pb");
  AddPerDocumentFlag(app, arguments);
  AddOutputFlags(app, arguments, "Write output_K.pb to this directory instead of printing");
  AddEngineFlags(app, arguments);
  app.callback([&] {
    for (const auto& [input, path] : arguments.inputs) {
      if (arguments.constants.contains(input))
        ThrowUsageError(Quoted(input) + " has both --input and --const");
    }
  });
}

void DefineVerify(CLI::App& app, Arguments& arguments) {
  app.add_option("CASE_DIR", arguments.cases,
                 "Contains model.onnx or model.ort, and test_data_set_N/")
      ->type_name("")
      ->required();
  app.add_flag("--json", arguments.json, "Print JSON");
  AddPerDocumentFlag(app, arguments);
  AddEngineFlags(app, arguments);
  AddImportFlags(app, arguments);
}

void DefineBench(CLI::App& app, Arguments& arguments) {
  AddModelArguments(app, arguments,
                    "Cycle through the rows of input_K.pb instead of synthetic inputs");
  AddRepeatedFlag(app, "--documents", "N", "Documents per call; 1 by default", [&](auto& count) {
    arguments.documents_per_call = ParseNonNegativeInteger(count);
    if (arguments.documents_per_call < 1 || arguments.documents_per_call > 10'000'000) {
      ThrowUsageError("--documents: expected 1 to 10000000, got " + count);
    }
  });
  app.add_flag("--json", arguments.json, "Print JSON");
  app.add_flag("--profile", arguments.profile, "Show each step's nodes, kernel, time and GFLOP/s");
  AddEngineFlags(app, arguments);
}

void DefineEval(CLI::App& app, Arguments& arguments) {
  app.add_option("EXPRESSION", arguments.expression, "Precede it with -- if it starts with -")
      ->type_name("")
      ->required();
  AddKeyValueFlag(app, "--input", "NAME=LITERAL", "Set a feature's value",
                  [&](auto& name, auto& literal) { SetOnce(arguments.inputs, name, literal); });
  AddLimitFlag(app, arguments);
}

struct Command {
  std::string_view name;
  void (*define)(CLI::App&, Arguments&);
  int (*run)(const Arguments&);
  const char* description;
  const char* examples;
};

// The first entry is the default command.
constexpr auto kCommands = std::to_array<Command>({
    {"", DefineEmit, ExecuteEmit, "Compiles an ONNX model to Vespa ranking expressions.", R"(
  onnx-import ranker.onnx
  onnx-import ranker.onnx --emit profile -o app --schema doc --bind 'q_(.*)=query(\1)'
  onnx-import encoder.onnx --dim sequence=128 --emit json -o encoder)"},
    {"migrate", DefineMigrate, ExecuteMigrate,
     "Copies a Vespa application, with each ONNX model on its fastest route.", R"(
  onnx-import migrate app --dry-run
  onnx-import migrate app -o migrated)"},
    {"inspect", DefineInspect, ExecuteInspect, "Shows a model's inputs, outputs and costs.", R"(
  onnx-import inspect encoder.onnx --dim sequence=128)"},
    {"run", DefineRun, ExecuteRun,
     "Imports the model for the input tensors' sizes, and scores them.", R"(
  onnx-import run ranker.onnx --input features=rows.npy
  onnx-import run ranker.onnx --data test_data_set_0 --per-document -o results)"},
    {"verify", DefineVerify, ExecuteVerify,
     "Checks cases in ONNX's test layout, as imported and from the emitted text.", R"(
  onnx-import verify cases/*)"},
    {"bench", DefineBench, ExecuteBench, "Times loading and scoring.", R"(
  onnx-import bench ranker.onnx --documents 100 --profile
  onnx-import bench encoder.onnx --max-dim sequence=512 --data test_data_set_0 --precision int16)"},
    {"eval", DefineEval, ExecuteEval, "Evaluates a ranking expression.", R"(
  onnx-import eval 'reduce(x * x, sum)' --input 'x=tensor(d0[2]):[3,4]')"},
});

std::string FormatCommandSuggestion(const std::string& token) {
  std::vector<std::string> names;
  for (const Command& command : std::span(kCommands).subspan(1)) names.emplace_back(command.name);
  const bool is_bare_name = token.find_first_of("./") == std::string::npos;
  std::error_code ignored;
  return is_bare_name && !std::filesystem::exists(token, ignored) ? FormatSuggestion(token, names)
                                                                  : "";
}

// Runs before parsing, since an unknown flag is the most likely cause of any other usage error.
void CheckForUnknownFlags(const CLI::App& app, const std::vector<std::string>& tokens) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
  }
  for (const std::string& token : tokens) {
    if (token == "--") return;
    const std::string flag = token.substr(0, token.find('='));
    if (flag.starts_with("--") && !std::ranges::contains(flags, flag)) {
      ThrowUsageError("unknown flag " + Quoted(flag) + FormatSuggestion(flag, flags));
    }
  }
}

}  // namespace

std::optional<Arguments> ParseArguments(std::vector<std::string> tokens) {
  const std::string first = tokens.empty() ? "" : tokens[0];
  const auto* found =
      std::ranges::find(kCommands.begin() + 1, kCommands.end(), first, &Command::name);
  const bool has_command_name = found != kCommands.end();
  const Command& command = has_command_name ? *found : kCommands[0];
  if (has_command_name) tokens.erase(tokens.begin());

  Arguments arguments{.command = command.run};
  CLI::App app(command.description, has_command_name ? "onnx-import " + first : "onnx-import");
  app.set_version_flag("--version", "onnx-import " + std::string(GetVersion()));
  app.footer(std::string(has_command_name ? "" : kOverview) + "Examples:" + command.examples);
  command.define(app, arguments);
  try {
    if (!has_command_name && !first.starts_with('-') && !FormatCommandSuggestion(first).empty()) {
      ThrowUsageError(Quoted(first) + " is neither a file nor a command" +
                      FormatCommandSuggestion(first));
    }
    CheckForUnknownFlags(app, tokens);
    std::ranges::reverse(tokens);
    app.parse(tokens);
    return arguments;
  } catch (const CLI::CallForHelp&) {
    Print(app.help());
  } catch (const CLI::CallForVersion& version) {
    Print(std::string(version.what()) + "\n");
  } catch (const CLI::ParseError& error) {
    throw UsageError(app.get_name() + ": " + Printable(error.what()) + "\nSee " + app.get_name() +
                     " --help.");
  }
  return std::nullopt;
}

}  // namespace onnx_import::cli
