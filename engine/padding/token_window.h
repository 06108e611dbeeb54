// Builds the nodes that find the window of a document: the range from its first required token to
// its last.
#pragma once

#include "engine/padding/magnitude_analysis.h"
#include "engine/padding/token_axes.h"
#include "expression/expr.h"

namespace oi {

// Scalars with integer values.
struct TokenWindow {
  Expr begin;
  Expr count;       // At least 1.
  Expr is_partial;  // Whether a token of the document is outside the window.
};

// `copier` must contain the nodes for which `axes.IsComputedFirst()`.
TokenWindow BuildTokenWindow(const Graph& graph, const MaskedLayers& layers, const TokenAxes& axes,
                             const MagnitudeAnalysis& magnitudes, ProgramCopier& copier);

// Returns the index of the token that the node `reader` reads, counted from the start.
Expr BuildTokenIndex(const Node& reader, const TokenRead& read, int64_t token_count,
                     ProgramCopier& copier);

}  // namespace oi
