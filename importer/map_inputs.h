// A map input that DictVectorizer reads is fed as a matrix, with a column for each key.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "operations/model.h"

namespace oi {

struct MapInput {
  OnnxValueInfo tensor;           // The declaration that replaces that of the map.
  std::vector<std::string> keys;  // Of each column. An integer key is in decimal.
};

// Returns nullopt unless `input` is a map of numbers that a DictVectorizer of `graph` reads.
std::optional<MapInput> FindMapInput(const OnnxGraph& graph, const OnnxValueInfo& input);

}  // namespace oi
