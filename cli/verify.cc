// Scores each data set of each case twice: with the imported model, and with its reparsed text.
#include <algorithm>
#include <array>
#include <set>

#include "commands.h"
#include "onnx_import/text.h"
#include "terminal.h"
#include "test_case.h"

namespace onnx_import::cli {
namespace {

enum Verdict : uint8_t { kPass, kError, kMismatch };
constexpr std::array<std::string_view, 3> kVerdictNames = {"pass", "refused", "wrong"};

// The first failure of a case. A mismatch in any data set takes precedence over an error.
struct CaseResult {
  Verdict verdict = kPass;
  std::string data_set;
  bool from_text = false;
  std::string reason;
  std::vector<std::string> specialized_inputs;  // In any data set.
  bool is_engine_only = false;
};

std::string JoinDiagnostics(const Error& error) {
  std::string line;
  for (const std::string& diagnostic : error.diagnostics()) {
    line += (line.empty() ? "" : " | ") + Printable(diagnostic);
  }
  return line;
}

// An output without a batch axis, such as a constant, has one expected value for all documents.
Tensor RepeatForDocuments(const Port& port, const Tensor& expected, const Tensor& actual) {
  if (port.batched || expected.shape() != port.shape || actual.shape() == port.shape)
    return expected;
  const size_t document_count = port.CountDocuments(actual.shape()).value_or(1);
  const Input elements = expected.elements();
  const std::span row(static_cast<const std::byte*>(elements.data),
                      elements.size * GetElementBytes(elements.type));
  std::vector<std::byte> bytes;
  for (size_t i = 0; i < document_count; ++i) bytes.append_range(row);
  return *Tensor::Copy({elements.type, bytes.data(), elements.size * document_count},
                       port.GetBatchShape(document_count));
}

// If `selected`, the entries of `--output`, is not empty, matches outputs by their ONNX names.
std::optional<std::string> CompareOutputs(const TestCase& test, std::span<const Port> ports,
                                          const std::vector<Tensor>& outputs,
                                          const std::vector<Tensor>& expected,
                                          const std::vector<std::string>& selected) {
  const bool by_name = !selected.empty();
  if (!by_name && outputs.size() != expected.size()) {
    return "expected " + std::to_string(expected.size()) + " outputs, got " +
           std::to_string(outputs.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::string name = outputs[i].name();
    if (i < selected.size() && selected[i].ends_with("=" + name)) {
      name = selected[i].substr(0, selected[i].rfind('='));
    }
    const auto match =
        by_name ? std::ranges::find(expected, name, &Tensor::name) : expected.begin() + i;
    if (match == expected.end()) throw Error("no output_K.pb contains the output " + Quoted(name));
    if (const auto difference =
            CompareTensors(test, outputs[i], RepeatForDocuments(ports[i], *match, outputs[i]))) {
      return "output " + Quoted(name) + " " + *difference;
    }
  }
  return std::nullopt;
}

CaseResult VerifyDataSet(const TestCase& test, const ModelFile& file, Options options,
                         const std::filesystem::path& data_set,
                         std::set<std::string>& specialized_inputs) {
  CaseResult result{.data_set = data_set.filename()};
  try {
    options.samples = *file.ReadInputs(data_set);
    for (const auto& [input, value] : options.constants) options.samples.erase(input);
    const Model imported = *file.Import(options);
    specialized_inputs.insert_range(imported.specialized_inputs());
    const std::vector<Tensor> expected = ReadExpectedOutputs(data_set);
    for (const bool from_text : {false, true}) {
      // Such a model cannot be emitted.
      if (from_text && (!options.max_dims.empty() || imported.is_engine_only())) break;
      result.from_text = from_text;
      const Model model = from_text ? *imported.Reparse() : imported;
      const auto outputs =
          *model.Run(SelectRuntimeInputs(model, options.samples), options.per_document);
      if (const auto mismatch =
              CompareOutputs(test, imported.outputs(), outputs, expected, options.outputs)) {
        return {kMismatch, result.data_set, from_text, *mismatch};
      }
    }
    return {.is_engine_only = imported.is_engine_only()};
  } catch (const Error& error) {
    return {kError, result.data_set, result.from_text, JoinDiagnostics(error)};
  }
}

CaseResult VerifyCase(const std::string& directory, Options options) {
  const ProgressIndicator progress("verifying");
  try {
    const TestCase test = ReadTestCase(directory);
    const ModelFile file = *ModelFile::Read(test.model, options.limits);
    const bool bound_by_flags = !options.bindings.empty();
    for (size_t i = 0; !bound_by_flags && i < test.query_inputs.size(); ++i) {
      options.bindings.push_back({test.query_inputs[i], "query(q" + std::to_string(i) + ")"});
    }
    CaseResult worst;
    std::set<std::string> specialized_inputs;
    for (const std::filesystem::path& data_set : test.data_sets) {
      CaseResult result = VerifyDataSet(test, file, options, data_set, specialized_inputs);
      if (result.verdict > worst.verdict || worst.verdict == kPass) worst = std::move(result);
    }
    worst.specialized_inputs.assign_range(specialized_inputs);
    return worst;
  } catch (const Error& error) {
    return {.verdict = kError, .reason = JoinDiagnostics(error)};
  } catch (const std::filesystem::filesystem_error& error) {
    return {.verdict = kError, .reason = Printable(error.what())};
  }
}

std::string FormatResultLine(const std::string& directory, const CaseResult& result) {
  std::string line(kVerdictNames[result.verdict]);
  line.resize(8, ' ');
  line += Printable(directory);
  if (!result.specialized_inputs.empty())
    line += " (" + FormatSpecialization(result.specialized_inputs) + ")";
  if (result.is_engine_only) line += " (only in the engine)";
  if (result.verdict == kPass) return line + "\n";
  if (!result.data_set.empty()) line += ": " + Printable(result.data_set);
  return line + (result.from_text ? ", from the emitted text: " : ": ") + result.reason + "\n";
}

std::string FormatResultJson(const std::string& directory, const CaseResult& result) {
  std::string members = "\"case\": " + JsonString(directory) +
                        ", \"result\": " + JsonString(kVerdictNames[result.verdict]);
  if (result.verdict != kPass) {
    members += ", \"data_set\": " + JsonString(result.data_set) +
               ", \"from_text\": " + (result.from_text ? "true" : "false") +
               ", \"reason\": " + JsonString(result.reason);
  }
  if (result.is_engine_only) members += ", \"engine_only\": true";
  std::string inputs;
  for (const std::string& input : result.specialized_inputs)
    inputs += (inputs.empty() ? "" : ", ") + JsonString(input);
  if (!inputs.empty()) members += ", \"specialized_inputs\": [" + inputs + "]";
  return "{" + members + "}";
}

}  // namespace

int ExecuteVerify(const Arguments& arguments) {
  const Options options = ReadOptions(arguments);
  std::array<size_t, kVerdictNames.size()> counts{};
  const char* separator = "[";
  for (const std::string& directory : arguments.cases) {
    const CaseResult result = VerifyCase(directory, options);
    ++counts[result.verdict];
    Print(arguments.json ? separator + FormatResultJson(directory, result)
                         : FormatResultLine(directory, result));
    separator = ",\n ";
  }
  if (arguments.json) Print("]\n");
  PrintDiagnostic(std::to_string(counts[kPass]) + " passed, " + std::to_string(counts[kError]) +
                  " refused, " + std::to_string(counts[kMismatch]) + " wrong");
  return counts[kPass] == arguments.cases.size() ? kExitSuccess : kExitFailure;
}

}  // namespace onnx_import::cli
