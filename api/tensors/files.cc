// Reads and writes tensor files, and directories of them in ONNX's test layout.
#include "base/files.h"

#include <algorithm>
#include <deque>

#include "api/exceptions.h"
#include "api/internal_state.h"
#include "api/tensors/tensors.h"
#include "base/error.h"
#include "config/generated_file.h"
#include "importer/map_inputs.h"
#include "importer/tensor_file.h"
#include "onnx_import/text.h"

namespace onnx_import {
namespace {

namespace fs = std::filesystem;

// The tag and length of a TensorProto.doc_string field that contains the file's checksum. It is
// written first, which protobuf permits.
constexpr std::string_view kChecksumFieldHeader = "\142\024";
static_assert(kChecksumFieldHeader[1] == oi::kChecksumPlaceholder.size());

std::vector<std::string> GetInputNames(const StateAccess::FileState& file) {
  std::vector<std::string> names;
  if (file.onnx() != nullptr) {
    for (const oi::OnnxValueInfo* input : GetRequiredInputs(*file.onnx())) {
      const bool is_optional = input->type.kind == oi::OnnxType::Kind::kOptional;
      const oi::OnnxType& type = is_optional ? input->type.contained_types.at(0) : input->type;
      if (type.kind > oi::OnnxType::Kind::kTensor &&
          !oi::FindMapInput(file.onnx()->graph, *input)) {
        oi::ThrowUnsupported(
            "{}: input {} is a sequence or a map, and only a tensor can be fed; export the model "
            "with tensor inputs",
            FormatPath(file.error_context), Quoted(input->name));
      }
      names.push_back(input->name);
    }
    return names;
  }
  for (const oi::ExpressionModule::Input& input :
       std::get<oi::ExpressionModule>(file.content).inputs) {
    if (names.empty() || names.back() != input.port.name) names.push_back(input.port.name);
  }
  return names;
}

// Maps K to the tensor in input_K.pb. An index below `input_count` may be missing, since another
// flag can provide that input.
std::map<size_t, Tensor> ReadNumberedInputs(const fs::path& directory, size_t input_count) {
  if (!fs::is_directory(directory)) oi::ThrowFileError(directory, "no such directory");
  std::map<size_t, Tensor> tensors;
  for (size_t k = 0;; ++k) {
    const fs::path path = directory / absl::StrCat("input_", k, ".pb");
    if (fs::exists(path)) {
      tensors.emplace(k, *Tensor::Read(path));
    } else if (k >= input_count) {
      return tensors;
    }
  }
}

}  // namespace

Result<std::vector<Tensor>> Tensor::ReadSequence(const fs::path& path) {
  return CatchExceptions(path.native(), [&]() -> std::vector<Tensor> {
    const std::string bytes = oi::ReadFile(path);
    if (LooksLikeNpy(bytes)) return {ParseNpy(bytes)};
    std::vector<Tensor> tensors;
    for (const oi::OnnxTensor& item : oi::ParseTensorContainer(bytes))
      tensors.push_back(FromOnnx(item));
    if (!tensors.empty()) return tensors;
    if (path.extension() == ".json" || LooksLikeJson(bytes)) return {ParseJsonTensor(bytes)};
    return {FromOnnx(oi::ParseTensorProto(bytes))};
  });
}

Result<Tensor> Tensor::Read(const fs::path& path) {
  const Result<std::vector<Tensor>> tensors = ReadSequence(path);
  if (!tensors) return tensors.error();
  return CatchExceptions(path.native(), [&] {
    if (tensors->size() == 1) return tensors->front();
    oi::ThrowInvalidInput("expected a tensor, got a sequence of {} tensors", tensors->size());
  });
}

Result<Tensors> ModelFile::ReadInputs(const fs::path& directory) const {
  return CatchExceptions("", [&] {
    const std::vector<std::string> names = GetInputNames(*state_);
    const std::map<size_t, Tensor> files = ReadNumberedInputs(directory, names.size());
    if (files.empty() && !names.empty()) {
      oi::ThrowFileError(directory,
                         "contains no input_0.pb; pass a directory such as test_data_set_0");
    }
    Tensors by_name;
    for (const auto& [k, tensor] : files) by_name.emplace(tensor.name(), tensor);
    Tensors inputs;
    const auto add_if_present = [&](const std::string& name) {
      if (by_name.contains(name)) inputs.emplace(name, by_name.at(name));
    };
    std::ranges::for_each(names, add_if_present);
    const size_t required_count = inputs.size();
    if (const oi::Model* model = state_->onnx()) {  // A tensor overrides an input's initializer.
      for (const oi::OnnxValueInfo& input : model->graph.inputs) add_if_present(input.name);
    }
    // A manifest lacks the inputs that became constants, so some files may be unused.
    if (inputs.size() == files.size() || required_count == names.size()) return inputs;

    inputs.clear();
    for (const auto& [k, tensor] : files) {
      if (k >= names.size()) {
        oi::ThrowFileError(
            directory,
            absl::StrCat("input_", k, ".pb matches no input: the model's input count is ",
                         names.size()),
            oi::ErrorCode::kInvalidInput);
      }
      inputs.emplace(names[k], tensor);
    }
    return inputs;
  });
}

Status WriteOutputs(std::span<const Tensor> outputs, const fs::path& directory, bool force) {
  return CatchExceptions("", [&] {
    const auto get_output_path = [&](size_t k) {
      return directory / absl::StrCat("output_", k, ".pb");
    };
    fs::create_directories(directory);
    std::deque<oi::FileWriter> writers;
    for (const Tensor& output : outputs) {
      const fs::path path = get_output_path(writers.size());
      if (!force) oi::CheckReplaceable(path, kChecksumFieldHeader);
      writers.emplace_back(path).Write(
          oi::InsertChecksum(std::string(kChecksumFieldHeader)
                                 .append(oi::kChecksumPlaceholder)
                                 .append(oi::SerializeTensorProto(ToOnnx(output)))));
    }
    for (oi::FileWriter& writer : writers) writer.Commit();
    // Removes stale files from an earlier run that had more outputs.
    for (size_t k = outputs.size(); oi::IsGeneratedFile(get_output_path(k), kChecksumFieldHeader);
         ++k)
      fs::remove(get_output_path(k));
  });
}

}  // namespace onnx_import
