#include "ring.hpp"

Ranks all_reduce(const Ranks& values) {
  Ranks sums = values;
  for (int hop = 1; hop < RANKS; ++hop) {
    for (int rank = 0; rank < RANKS; ++rank) {
      sums[rank] += values[(rank + hop) % RANKS];
    }
  }
  return sums;
}
