// A client of ONNX Runtime's C++ API. Usage: client MODEL PROFILE_PREFIX MODE
//
// MODEL has the input `ids` and the outputs `hidden` and `score`. The client prints the scores of
// texts of several lengths, and then the path of ONNX Runtime's profile.
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <fstream>
#include <future>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int64_t kHiddenSize = 8;
constexpr const char* kInputNames[] = {"ids"};

template <typename T>
Ort::Value WrapTensor(std::vector<T>& elements, const std::vector<int64_t>& shape) {
  return Ort::Value::CreateTensor<T>(
      Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault), elements.data(),
      elements.size(), shape.data(), shape.size());
}

// Scores a batch of two texts with preallocated, null, mixed and selected outputs.
std::vector<float> ScoreTexts(Ort::Session& session, int64_t length, int64_t first_id) {
  std::vector<int64_t> ids(2 * length);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = first_id + static_cast<int64_t>(i * 7 % 40);
  const Ort::Value input = WrapTensor(ids, {2, length});
  const char* const names[] = {"score", "hidden"};
  std::vector<float> results;
  for (int preallocated_count = 0; preallocated_count <= 2; ++preallocated_count) {
    std::vector<float> scores(2);
    std::vector<float> hidden(2 * length * kHiddenSize);
    Ort::Value outputs[] = {Ort::Value(nullptr), Ort::Value(nullptr)};
    if (preallocated_count > 0) outputs[0] = WrapTensor(scores, {2, 1});
    if (preallocated_count > 1) outputs[1] = WrapTensor(hidden, {2, length, kHiddenSize});
    session.Run({}, kInputNames, &input, 1, names, outputs, 2);
    results.push_back(outputs[0].GetTensorData<float>()[1]);
    results.push_back(outputs[1].GetTensorData<float>()[hidden.size() - 1]);
    results.push_back(static_cast<float>(outputs[1].GetTensorTypeAndShapeInfo().GetShape()[1]));
  }
  results.push_back(*session.Run({}, kInputNames, &input, 1, names, 1)[0].GetTensorData<float>());
  return results;
}

Ort::Session LoadSession(const Ort::Env& environment, const char* path,
                         const Ort::SessionOptions& options, bool from_bytes) {
  if (!from_bytes) return {environment, path, options};
  std::ifstream file(path, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  return {environment, bytes.data(), bytes.size(), options};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("expected MODEL PROFILE_PREFIX MODE");
  if (OrtGetApiBase()->GetApi(ORT_API_VERSION) == nullptr) throw std::runtime_error("no API");
  const std::string mode = argv[3];
  const Ort::Env environment(ORT_LOGGING_LEVEL_FATAL);
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2).EnableProfiling(argv[2]);
  std::vector<float> head(kHiddenSize, 1);
  const Ort::Value weights = WrapTensor(head, {kHiddenSize, 1});
  if (mode == "replace-weights") options.AddInitializer("head", weights);

  // The second session may get the address of the first.
  LoadSession(environment, argv[1], Ort::SessionOptions(), /*from_bytes=*/false);
  Ort::Session session = LoadSession(environment, argv[1], options.Clone(), mode == "bytes");
  std::vector<std::future<std::vector<float>>> futures;
  for (const int64_t length : {1, 5, 64, 129, 17, 300, 2, 33}) {
    futures.push_back(std::async(std::launch::async, ScoreTexts, std::ref(session), length,
                                 mode == "invalid-id" ? 1000 : 0));
  }
  for (auto& future : futures) {
    for (const float result : future.get()) std::printf("%.9g ", result);
  }
  std::printf("\n%s\n", session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
