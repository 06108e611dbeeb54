#include "expression/forest.h"

#include <algorithm>
#include <cmath>

namespace oi {

void Forest::AddScores(std::span<const double> features, std::span<double> targets) const {
  const auto is_true = [&](const Split& split) {
    const double x = features[split.feature];
    if (std::isnan(x)) return split.nan_passes;
    return split.set < 0 ? x < split.threshold : std::ranges::binary_search(sets[split.set], x);
  };
  for (const Tree& tree : trees) {
    Branch branch = tree.root;
    while (branch >= 0)
      branch = is_true(splits[branch]) ? splits[branch].pass : splits[branch].fail;
    for (int32_t target = 0; target < tree.target_count; ++target) {
      targets[tree.first_target + target] += leaf_values[~branch + target];
    }
  }
}

}  // namespace oi
