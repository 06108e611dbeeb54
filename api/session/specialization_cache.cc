#include "api/session/specialization_cache.h"

#include <algorithm>

#include "api/exceptions.h"

namespace onnx_import {

using Pointer = SpecializationCache::Pointer;

Pointer SpecializationCache::FindOrCompile(
    const Predicate& accepts, const std::function<std::vector<CandidatePair>()>& list_candidates) {
  if (Pointer cached = Find(accepts)) return cached;
  const std::scoped_lock lock(compile_mutex_);
  if (Pointer cached = Find(accepts)) return cached;
  for (const auto& [rounded, tight] : list_candidates()) {
    if (Pointer compiled = TryCompile(accepts, rounded, rounded == tight)) return compiled;
    if (Pointer compiled = TryCompile(accepts, tight, /*is_tight=*/true)) return compiled;
  }
  return nullptr;
}

Pointer SpecializationCache::FindOrCompileExact(const Predicate& accepts, Candidate candidate,
                                                const Tensors& samples) {
  if (Pointer cached = Find(accepts)) return cached;
  const std::scoped_lock lock(compile_mutex_);
  if (Pointer cached = Find(accepts)) return cached;
  return Insert(Compile(std::move(candidate), samples));
}

Pointer SpecializationCache::Find(const Predicate& accepts) {
  const std::scoped_lock lock(entries_mutex_);
  const auto found =
      std::ranges::find_if(entries_, [&](const Pointer& entry) { return accepts(*entry); });
  if (found == entries_.end()) return nullptr;
  std::rotate(entries_.begin(), found, found + 1);
  return entries_.front();
}

Pointer SpecializationCache::Compile(Candidate candidate, const Tensors& samples) {
  ++compile_count_;
  return std::make_shared<const Specialization>(source_, std::move(candidate), samples);
}

Pointer SpecializationCache::TryCompile(const Predicate& accepts, const Candidate& candidate,
                                        bool is_tight) {
  if (rejected_.contains(candidate) || rejected_.contains(candidate.WithoutBounds()))
    return nullptr;
  bool fails_at_any_bound = true;
  try {
    Pointer compiled = Compile(candidate, /*samples=*/{});
    if (accepts(*compiled)) return Insert(std::move(compiled));
  } catch (const oi::Error& error) {
    // An operator that needs a static size, or a listwise model.
    fails_at_any_bound = is_tight && (error.code() == oi::ErrorCode::kUnsupported ||
                                      error.code() == oi::ErrorCode::kInvalidOption);
  }
  if (rejected_.size() == kMaxRejectedCandidates) rejected_.clear();
  rejected_.insert(fails_at_any_bound ? candidate.WithoutBounds() : candidate);
  return nullptr;
}

Pointer SpecializationCache::Insert(Pointer specialization) {
  std::vector<Pointer> evicted;  // Destroyed after the lock is released.
  const std::scoped_lock lock(entries_mutex_);
  entries_.swap(evicted);
  entries_.push_back(specialization);
  size_t scorer_bytes = 0;
  for (Pointer& entry : evicted) {
    const Candidate& candidate = specialization->candidate();
    if (!candidate.max_dims.empty() && candidate.Covers(entry->candidate())) continue;
    if (entries_.size() == kMaxEntries || scorer_bytes + entry->scorer_bytes() > kMaxScorerBytes) {
      continue;
    }
    scorer_bytes += entry->scorer_bytes();
    entries_.push_back(std::move(entry));
  }
  entry_count_ = entries_.size();
  return specialization;
}

}  // namespace onnx_import
