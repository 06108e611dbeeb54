// Each pass is in a file of the same name, whose first comment shows the IR before and after. A
// pass requires a program without dead nodes, and leaves none. rewrites.cc defines the pass order.
#pragma once

#include "expression/program.h"

namespace oi::rewrites {

void ComposeGathers(Program& program);
void DemoteCellTypes(Program& program);
void FoldSliceOfConcat(Program& program);
void MergeConcatParts(Program& program);
void PrecomputeTables(Program& program);
void PushDownGathers(Program& program);
void PushDownSlices(Program& program);
void RecomputeMaskRows(Program& program);
void RemoveIndexGuards(Program& program);
void SimplifyIdioms(Program& program);
void SplitContractions(Program& program);
void SplitHeadGroups(Program& program);
void UnflattenAxes(Program& program);

}  // namespace oi::rewrites
