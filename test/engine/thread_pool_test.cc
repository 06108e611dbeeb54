#include "engine/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <latch>
#include <memory>
#include <vector>

namespace oi {
namespace {

// Returns whether each of `count` indexes is visited once, and no worker runs two tasks at once.
bool CoversEachIndexOnce(ThreadPool& pool, int64_t count) {
  std::vector<int> visit_counts(count);
  std::vector<std::atomic<bool>> is_busy(pool.thread_count());
  std::atomic<bool> has_overlap = false;
  ParallelFor(&pool, count, 1e9, [&](int64_t begin, int64_t end, int worker) {
    if (is_busy.at(worker).exchange(true)) has_overlap = true;
    for (int64_t i = begin; i < end; ++i) ++visit_counts[i];
    is_busy[worker] = false;
  });
  return !has_overlap && std::ranges::count(visit_counts, 1) == count;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int thread_count : {2, 3, 8}) {
    ThreadPool pool(thread_count);
    for (int64_t call = 0; call < 500; ++call) ASSERT_TRUE(CoversEachIndexOnce(pool, call % 41));
  }
}

TEST(ThreadPool, RunsTasksConcurrently) {
  ThreadPool pool(3);
  std::latch all_started(3);
  std::atomic<int> worker_mask = 0;
  ParallelFor(&pool, 3, 1e9, [&](int64_t, int64_t, int worker) {
    all_started.arrive_and_wait();
    worker_mask |= 1 << worker;
  });
  EXPECT_EQ(worker_mask, 0b111);
}

TEST(ThreadPool, WorksInForkedProcess) {
  auto pool = std::make_unique<ThreadPool>(2);
  ASSERT_TRUE(CoversEachIndexOnce(*pool, 10));
  const pid_t child = fork();
  if (child == 0) {
    const bool is_complete = CoversEachIndexOnce(*pool, 10);
    pool.reset();
    _exit(is_complete ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace oi
