// Restricts the token axes of a program to a window, and moves the window to their start. Steps
// then need only a run-time length, whichever side has the padding.
//
//   Before: y = f(x)                         z = y[i]
//   After:  y = f(x[begin + iota])           z = y[i - begin]
#pragma once

#include "engine/padding/token_window.h"

namespace oi {

// Copies the nodes that `copier` does not yet contain.
BoundedProgram RestrictToWindow(const BoundedProgram& bounded, const MaskedLayers& layers,
                                const TokenAxes& axes, const TokenWindow& window,
                                ProgramCopier&& copier);

}  // namespace oi
