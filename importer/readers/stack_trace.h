#pragma once

#include <string>
#include <string_view>

namespace oi {

// Returns the innermost frame outside PyTorch, as `model.py:41`, of a stack trace that a PyTorch
// exporter attached to a node. Returns "" if there is none.
std::string ExtractSourceLocation(std::string_view trace);

}  // namespace oi
