// The output of the planner: the steps and buffers that a Scorer executes.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "engine/scorer.h"
#include "engine/step.h"

namespace oi {

struct Schedule {
  struct Entry {
    std::unique_ptr<const Step> step;
    std::string kernel;
    double flops = 0;
    std::vector<int> nodes;  // Indexes into `node_names`.
    bool is_packed = false;  // Whether it runs once for the rows of all documents of a block.
  };

  // An arena allocation or a constant. With neither field set, the caller provides the buffer.
  struct Buffer {
    std::optional<size_t> arena_offset;
    std::shared_ptr<const void> constant;

    // With `packing`, a buffer that the documents of a block cannot use in turn has one of these.
    size_t document_bytes = 0;  // The distance between their copies.
    size_t row_bytes = 0;       // The size of one of their consecutive rows.
  };

  // See engine/planner/token_packing.h. `block_size` is then 1.
  struct Packing {
    Extent token_extent;
    size_t prologue_step_count = 0;  // The first document steps, which compute `token_extent`.
    size_t max_document_count = 1;
    int64_t max_row_count = 1;  // One document may have more.
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<bool> is_query_input;  // Indexed like `inputs`.

  // Indexed like `inputs`: the upper bound of a size input, and 0 for any other input.
  std::vector<int64_t> max_sizes;
  // Computes the size outputs, if there are any. The steps below only read them.
  std::shared_ptr<const Schedule> output_sizes;

  std::vector<Entry> query_steps;
  std::vector<Entry> document_steps;
  int64_t block_size = 1;  // The maximum of Frame::document_count.
  int thread_count = 1;

  std::optional<Packing> packing;

  std::vector<Buffer> buffers;
  size_t arena_bytes = 0;

  // For error messages and profiles. `check_metadata` contains only the checks and their origins.
  Program check_metadata;
  std::vector<std::string> node_names;

  bool HasRuntimeSizes() const {
    return output_sizes != nullptr ||
           std::ranges::any_of(max_sizes, [](int64_t size) { return size > 0; });
  }
};

Schedule MakeSchedule(const Program& program, const PlanOptions& options);

}  // namespace oi
