#include "engine/thread_pool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <tuple>
#include <vector>

#include "engine/step.h"

namespace oi {
namespace {

// Longer than the serial steps between two parallel ones, and about the cost of a wake-up.
constexpr std::chrono::microseconds kSpinDuration{100};

void PauseCpu() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins until `is_done(value)`, for at most kSpinDuration, and then sleeps. Returns the value.
template <typename Predicate>
uint32_t WaitForValue(const std::atomic<uint32_t>& value, const Predicate& is_done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinDuration;
  while (true) {
    const uint32_t current = value.load(std::memory_order_acquire);
    if (is_done(current)) return current;
    if (std::chrono::steady_clock::now() < deadline) {
      PauseCpu();
    } else {
      value.wait(current, std::memory_order_acquire);
    }
  }
}

}  // namespace

class ThreadPool::State {
 public:
  explicit State(int thread_count) : queues_(thread_count) {
    try {
      for (int worker = 1; worker < thread_count; ++worker)
        threads_.emplace_back([this, worker] { RunWorker(worker); });
    } catch (...) {
      StopWorkers();
      throw;
    }
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { StopWorkers(); }

  bool IsInForkedProcess() const { return getpid() != process_id_; }

  void RunTasks(int64_t task_count, TaskFunction function, const void* context) {
    function_ = function;
    context_ = context;
    unfinished_count_.store(static_cast<uint32_t>(task_count), std::memory_order_relaxed);
    const int64_t queue_count = std::ssize(queues_);
    for (int64_t i = 0, begin = 0; i < queue_count; ++i) {
      queues_[i].end = CeilDiv(task_count * (i + 1), queue_count);
      queues_[i].unclaimed_count.store(queues_[i].end - begin, std::memory_order_release);
      begin = queues_[i].end;
    }
    WakeWorkers();
    DrainQueues(0);
    WaitForValue(unfinished_count_, [](uint32_t count) { return count == 0; });
  }

 private:
  // Contains the tasks [end - unclaimed_count, end).
  struct alignas(kCacheLineBytes) TaskQueue {
    std::atomic<int64_t> unclaimed_count = 0;
    int64_t end = 0;
  };

  void WakeWorkers() {
    generation_.fetch_add(1);
    generation_.notify_all();
  }

  void StopWorkers() {
    is_stopping_ = true;
    WakeWorkers();
    threads_.clear();
  }

  void RunWorker(int worker) {
    for (uint32_t seen = 0; !is_stopping_;) {
      seen = WaitForValue(generation_, [&](uint32_t generation) { return generation != seen; });
      DrainQueues(worker);
    }
  }

  // The fields of a call are read only after claiming one of its tasks, when they cannot change.
  void DrainQueues(int worker) {
    for (size_t i = 0; i < queues_.size(); ++i) {
      TaskQueue& queue = queues_[(worker + i) % queues_.size()];
      for (int64_t count = queue.unclaimed_count.load(std::memory_order_relaxed); count > 0;) {
        if (!queue.unclaimed_count.compare_exchange_weak(count, count - 1)) continue;
        function_(context_, queue.end - count--, worker);
        if (unfinished_count_.fetch_sub(1) == 1 && worker != 0) unfinished_count_.notify_one();
      }
    }
  }

  std::vector<TaskQueue> queues_;  // One per worker.
  TaskFunction function_ = nullptr;
  const void* context_ = nullptr;
  const pid_t process_id_ = getpid();
  std::atomic<bool> is_stopping_ = false;
  std::atomic<uint32_t> generation_ = 0;
  alignas(kCacheLineBytes) std::atomic<uint32_t> unfinished_count_ = 0;
  std::vector<std::jthread> threads_;
};

ThreadPool::ThreadPool(int thread_count)
    : thread_count_(thread_count), state_(std::make_unique<State>(thread_count)) {}

ThreadPool::~ThreadPool() {
  // fork() does not copy the helper threads, so joining them would block forever.
  if (state_->IsInForkedProcess()) std::ignore = state_.release();
}

void ThreadPool::RunTasks(int64_t task_count, TaskFunction function, const void* context) {
  state_->RunTasks(task_count, function, context);
}

}  // namespace oi
