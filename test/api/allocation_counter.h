// The counters of the replaced operator new, which model_test.cc defines.
#pragma once

#include <cstdint>

inline thread_local int64_t allocations = 0;
inline thread_local int64_t failing_allocation = -1;
