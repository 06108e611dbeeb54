// Umbrella header for the files that define lowerings.
#pragma once

// IWYU pragma: begin_exports
#include "base/error.h"
#include "operations/intermediate_operation.h"
#include "operations/operator_table.h"
#include "operations/values/arithmetic.h"
#include "operations/values/composite_ops.h"
#include "operations/values/concatenation.h"
#include "operations/values/conversion.h"
#include "operations/values/indexing.h"
#include "operations/values/layout.h"
#include "operations/values/reduction.h"
// IWYU pragma: end_exports
