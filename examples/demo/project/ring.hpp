// A ring all-reduce, played on the CPU.
#pragma once

#include <array>

using Ranks = std::array<int, RANKS>;

// Gives every rank the sum of all ranks' values.
Ranks all_reduce(const Ranks& values);
