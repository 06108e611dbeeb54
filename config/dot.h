#pragma once

#include <string>

#include "expression/program.h"

namespace oi {

// Returns the dataflow graph from inputs and constants to outputs in Graphviz format, labelled with
// Vespa types. Values that are computed once per query are grouped in a cluster.
std::string FormatDot(const Program& program);

}  // namespace oi
