#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "api/session/specialization.h"

namespace onnx_import {

// The most recently used specializations of a session. Thread-safe. A compilation blocks only the
// threads that also need one.
class SpecializationCache {
 public:
  using Pointer = std::shared_ptr<const Specialization>;
  using Predicate = std::function<bool(const Specialization&)>;

  explicit SpecializationCache(const SessionSource& source) : source_(source) {}

  // Returns a cached specialization that `accepts`, or else the first of `candidates` that compiles
  // and that it accepts. Returns null if there is none.
  Pointer FindOrCompile(const Predicate& accepts,
                        const std::function<std::vector<CandidatePair>()>& list_candidates);

  // The same for one candidate, whose import error is thrown.
  Pointer FindOrCompileExact(const Predicate& accepts, Candidate candidate, const Tensors& samples);

  SessionStatistics GetStatistics() const { return {compile_count_, entry_count_}; }

 private:
  static constexpr size_t kMaxEntries = 16;
  // Of one scorer for each entry other than the newest.
  static constexpr size_t kMaxScorerBytes = size_t{256} << 20;
  static constexpr size_t kMaxRejectedCandidates = 1024;

  Pointer Find(const Predicate& accepts);
  Pointer Compile(Candidate candidate, const Tensors& samples);
  Pointer TryCompile(const Predicate& accepts, const Candidate& candidate, bool is_tight);
  Pointer Insert(Pointer specialization);

  const SessionSource& source_;
  std::atomic<size_t> compile_count_ = 0;
  std::atomic<size_t> entry_count_ = 0;

  std::mutex entries_mutex_;
  std::vector<Pointer> entries_;  // The most recently used first.

  std::mutex compile_mutex_;  // Acquired before `entries_mutex_`.
  // A candidate without bounds stands for every bound.
  std::set<Candidate> rejected_;
};

}  // namespace onnx_import
