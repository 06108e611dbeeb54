#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/planner/kernel_selection.h"
#include "engine/schedule.h"

namespace oi {

// Appends steps to a schedule, each with the names of the model nodes that it computes.
class StepList {
 public:
  StepList(const Program& program, Schedule& schedule) : program_(program), schedule_(schedule) {}

  // `match` is the match that `step` belongs to. `stage` is kQuery or kDocument.
  void AppendStep(const KernelMatch& match, Stage stage, std::unique_ptr<Step> step,
                  std::string kernel, double flops);

 private:
  // Returns indexes into `schedule_.node_names`.
  std::vector<int> InternNodeNames(const KernelMatch& match);

  const Program& program_;
  Schedule& schedule_;
  absl::flat_hash_map<OriginId, int> name_index_by_origin_;
};

}  // namespace oi
