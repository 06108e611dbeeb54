// Splits the work of one step across threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

namespace oi {

// The helper threads of one Scorer. The calling thread is worker 0.
//
// Each worker starts with the same share of the tasks in every call, so that it finds its rows of
// the previous step in its own cache. It then takes the tasks that others have not started, so a
// helper thread that is asleep or preempted delays nothing.
class ThreadPool {
 public:
  using TaskFunction = void (*)(const void* context, int64_t task, int worker);

  // Starts `thread_count - 1` threads.
  explicit ThreadPool(int thread_count);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int thread_count() const { return thread_count_; }

  // Calls `function` for each task in [0, task_count), and waits for all. It is not reentrant.
  void RunTasks(int64_t task_count, TaskFunction function, const void* context);

 private:
  class State;
  int thread_count_;
  std::unique_ptr<State> state_;
};

// A task with fewer floating-point operations takes less time than moving its data between cores.
inline constexpr double kMinTaskFlops = 1 << 17;

// Calls `body(begin, end, worker)` for disjoint ranges that cover [0, count). `worker` is less than
// StepBuilder::thread_count(), and concurrent calls have different values of it, so it can index
// scratch memory. `flops` estimates the total work. If `pool` is null, there is one call.
template <typename Body>
void ParallelFor(ThreadPool* pool, int64_t count, double flops, const Body& body) {
  if (pool == nullptr || count < 2 || flops < 2 * kMinTaskFlops) return body(int64_t{0}, count, 0);
  // Several tasks per thread balance the load when their costs or the threads' speeds differ.
  constexpr int64_t kMaxTasksPerThread = 4;
  const int64_t thread_count = pool->thread_count();
  int64_t task_count = std::min(count, kMaxTasksPerThread * thread_count);
  if (flops < static_cast<double>(task_count) * kMinTaskFlops)
    task_count = static_cast<int64_t>(flops / kMinTaskFlops);
  if (task_count > thread_count) task_count -= task_count % thread_count;
  const auto run_task = [&](int64_t task, int worker) {
    body(count * task / task_count, count * (task + 1) / task_count, worker);
  };
  pool->RunTasks(
      task_count,
      [](const void* context, int64_t task, int worker) {
        (*static_cast<decltype(&run_task)>(context))(task, worker);
      },
      &run_task);
}

}  // namespace oi
