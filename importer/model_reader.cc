#include "importer/model_reader.h"

#include <utility>

#include "base/error.h"
#include "importer/readers/onnx_reader.h"
#include "importer/readers/ort_reader.h"

namespace oi {
namespace {

bool HasMagic(std::string_view bytes, size_t offset, std::string_view magic) {
  return bytes.size() >= offset && bytes.substr(offset).starts_with(magic);
}

bool HeaderContains(std::string_view bytes, std::string_view text) {
  return bytes.substr(0, 256).find(text) != std::string_view::npos;
}

// Guesses the format of `bytes`, which are not a valid model, and returns "cause; fix".
const char* DiagnoseFileFormat(std::string_view bytes) {
  if (bytes.empty()) return "the file is empty";
  if (HasMagic(bytes, 0, "version https://git-lfs"))
    return "detected a Git LFS pointer; fetch the model with `git lfs pull`";
  if (HasMagic(bytes, 0, "PK\x03\x04")) {
    return HeaderContains(bytes, ".pkl") || HeaderContains(bytes, "/data")
               ? "probably a PyTorch file; export it with torch.onnx.export"
               : "detected a zip archive, such as PyTorch and Keras save; extract it, or export "
                 "the "
                 "model to ONNX";
  }
  if (HasMagic(bytes, 0, "\x80"))
    return "probably a Python pickle from PyTorch or scikit-learn; export the model to ONNX";
  if (HasMagic(bytes, 0, "\x1f\x8b")) return "detected gzip compression; decompress the file first";
  if (HasMagic(bytes, 0, "\x89HDF")) return "probably a Keras (HDF5) file; convert it with tf2onnx";
  if (HasMagic(bytes, 4, "TFL3")) return "detected a TensorFlow Lite file; convert it with tf2onnx";
  if (HasMagic(bytes, 0, "GGUF") || HasMagic(bytes, 8, "{\""))
    return "probably a weights-only file (GGUF or safetensors); export the model to ONNX";
  if (HasMagic(bytes, 0, "tree\n") || HasMagic(bytes, 0, "tree\r") ||
      HeaderContains(bytes, "\"label_index\""))
    return "detected a LightGBM model; convert it with onnxmltools";
  if ((HasMagic(bytes, 0, "{") && HeaderContains(bytes, "learner")) ||
      HeaderContains(bytes, "\"nodeid\""))
    return "detected an XGBoost model; convert it with onnxmltools";
  if (HasMagic(bytes, 0, "CBM1")) return "detected a CatBoost model; save it with format=\"onnx\"";
  if (HeaderContains(bytes, "ir_version") || HeaderContains(bytes, "irVersion"))
    return "detected ONNX as text; load it with onnx.load, and save it as .onnx";
  if (HeaderContains(bytes, "<html") || HeaderContains(bytes, "<!DOCTYPE"))
    return "detected an HTML web page; download the raw model file";
  if (HasMagic(bytes, 0, "\x08\x01\x12") || HeaderContains(bytes, "Placeholder"))
    return "probably a TensorFlow model; convert it with tf2onnx";
  if (HasMagic(bytes, 0, "\x08"))
    return "the file has an ONNX header, but is truncated or corrupt; copy or download it again";
  if (HasMagic(bytes, 0, "{")) return "detected JSON without a manifest's \"format_version\" key";
  return "unrecognised file format";
}

void CheckFileSize(int64_t bytes, const Limits& limits) {
  limits.Check(&Limits::file_bytes, bytes);
  if (!std::in_range<int>(bytes)) {
    ThrowInvalidInput(
        "the model file has {} bytes, which exceeds the maximum of 2 GB; save it with external "
        "data",
        bytes);
  }
}

Model GetModelOrThrow(std::optional<Model> model, std::string_view head) {
  if (!model) ThrowInvalidInput("not an ONNX model: {}", DiagnoseFileFormat(head));
  return *std::move(model);
}

}  // namespace

Model ReadModel(const InputFile& file, const Limits& limits) {
  CheckFileSize(file.size(), limits);
  const std::string head = file.ReadPrefix();
  return IsOrtFormat(head) ? ReadOrt(file.ReadAll(), limits)
                           : GetModelOrThrow(ReadOnnxFile(file, limits), head);
}

Model ReadModelBytes(std::string_view bytes, const std::optional<std::filesystem::path>& directory,
                     const Limits& limits) {
  CheckFileSize(std::ssize(bytes), limits);
  return IsOrtFormat(bytes) ? ReadOrt(bytes, limits)
                            : GetModelOrThrow(ReadOnnxBytes(bytes, directory, limits), bytes);
}

}  // namespace oi
