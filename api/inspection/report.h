// The data that `inspect` reports. Strings from the model are unescaped, except in `diagnostics`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/inspection/costs.h"
#include "api/inspection/variables.h"
#include "operations/model.h"

namespace onnx_import {

struct Report {
  // `vespa_type` and `feature` are empty if the import failed.
  struct Port {
    std::string name;
    oi::OnnxType type;
    std::string vespa_type;
    std::string feature;  // The rank feature of an input, or the function of an output.
  };

  std::string producer;
  oi::Opsets opsets;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  Cost stored;  // Of the tensors that the file stores.
  std::optional<Costs> costs;
  std::vector<std::string> diagnostics;  // Of a failed import.
  std::vector<oi::Origin> nodes;         // The main graph's, then those of subgraphs and functions.
  size_t main_graph_node_count = 0;
  Variables variables;
};

std::string FormatTextReport(const Report& report);
std::string FormatJsonReport(const Report& report);

}  // namespace onnx_import
