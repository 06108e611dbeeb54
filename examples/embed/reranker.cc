// A multi-threaded reranker that hot-swaps its model without failing any request.
//
//   reranker ../ranker.onnx [NEXT_MODEL...]
//
// A model has the inputs `query` (4 floats) and `document` (12 floats), and outputs one float.
#include <onnx_import/model.h>

#include <algorithm>
#include <atomic>
#include <compare>
#include <cstdio>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <thread>
#include <vector>

namespace {

using onnx_import::Model;
using onnx_import::Result;
using onnx_import::Scorer;
using onnx_import::Status;

constexpr size_t kQueryFeatures = 4;
constexpr size_t kDocumentFeatures = 12;
constexpr int kThreads = 4;
constexpr int kSwaps = 20;
constexpr int kRequestsBetweenSwaps = 100;

struct Request {
  std::vector<float> query;
  std::vector<float> documents;
};

Request MakeRandomRequest(std::mt19937& random, size_t documents) {
  Request request{std::vector<float>(kQueryFeatures),
                  std::vector<float>(documents * kDocumentFeatures)};
  std::normal_distribution<float> normal;
  std::ranges::generate(request.query, [&] { return normal(random); });
  std::ranges::generate(request.documents, [&] { return normal(random); });
  return request;
}

// Returns the document indexes in descending order of score.
Result<std::vector<size_t>> Rerank(Scorer& scorer, const Request& request) {
  std::vector<float> scores(request.documents.size() / kDocumentFeatures);
  Status status = scorer.SetQuery({request.query});
  if (status) status = scorer.Score(scores.size(), {request.documents}, {scores});
  if (!status) return status.error();

  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, [&](size_t a, size_t b) { return std::strong_order(scores[a], scores[b]) > 0; });
  return order;
}

// Owns the current model. A previous model's weights are freed with its last scorer.
class Service {
 public:
  // Loads and tests a new model while the current one serves. On failure, keeps the current one.
  Status SwapModel(const char* path) {
    const Result<Model> model =
        Model::Load(path, {.bindings = {{"query", "query(q)"}}, .scoring_only = true});
    if (!model) return model.error();
    Result<Scorer> scorer = model->NewScorer();
    if (!scorer) return scorer.error();
    std::mt19937 random;
    if (const auto trial = Rerank(*scorer, MakeRandomRequest(random, 1)); !trial)
      return trial.error();

    const std::scoped_lock lock(mutex_);
    model_ = *model;
    ++generation_;
    return {};
  }

  // Incremented by each swap. Reading it takes no lock.
  int generation() const { return generation_; }

  Model model() const {
    const std::scoped_lock lock(mutex_);
    return model_.value();
  }

 private:
  mutable std::mutex mutex_;
  std::optional<Model> model_;
  std::atomic<int> generation_ = 0;
};

struct RequestStats {
  std::atomic<int> succeeded = 0;
  std::atomic<int> failed = 0;
  std::atomic<bool> stop_requested = false;
};

// Scores requests until `stats.stop_requested`, and switches to the newest model between requests.
void Serve(const Service& service, unsigned seed, RequestStats& stats) {
  std::mt19937 random(seed);
  std::optional<Scorer> scorer;
  int generation = 0;
  while (!stats.stop_requested) {
    if (const int newest = service.generation(); newest != generation) {
      if (Result<Scorer> new_scorer = service.model().NewScorer()) {
        scorer = *std::move(new_scorer);
        generation = newest;
      }
    }
    const bool succeeded = scorer && Rerank(*scorer, MakeRandomRequest(random, 100));
    ++(succeeded ? stats.succeeded : stats.failed);
  }
}

bool CheckStatus(const Status& status) {
  if (!status) std::fprintf(stderr, "%s\n", status.error().what());
  return status.ok();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: reranker MODEL [NEXT_MODEL...]\n", stderr);
    return 2;
  }
  Service service;
  if (!CheckStatus(service.SwapModel(argv[1]))) return 1;

  RequestStats stats;
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) threads.emplace_back([&, i] { Serve(service, i, stats); });

  int swaps = 0;
  for (int iteration = 1; iteration <= kSwaps; ++iteration) {
    if (CheckStatus(service.SwapModel(argv[1 + iteration % (argc - 1)]))) ++swaps;
    const int target_count = stats.succeeded + kRequestsBetweenSwaps;
    while (stats.succeeded < target_count && stats.failed == 0) std::this_thread::yield();
  }
  stats.stop_requested = true;
  for (std::thread& thread : threads) thread.join();

  std::printf("%d requests succeeded and %d failed, across %d swaps\n", stats.succeeded.load(),
              stats.failed.load(), swaps);
  return stats.failed == 0 ? 0 : 1;
}
