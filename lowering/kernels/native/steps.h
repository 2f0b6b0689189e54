// An interpreter of elementwise programs, which needs no compiling and is nearly as fast as one.
//
// It is an accumulator machine, whose accumulator is several vectors that stay in registers. So
// one dispatch serves them all, and a value that only the next step reads is never stored. The
// whole program runs on one batch of vectors before it moves on to the next.
#pragma once

#include <cstdint>
#include <span>

#include "simd.h"

namespace plax {

inline constexpr int kBatchVectors = kRegisters / 2;
inline constexpr int64_t kBatchLanes = kBatchVectors * kLanes;

// Where a value lies. A batch is at its position `& mask`. That mask is 0 for a value that lives no
// longer than its batch, and for one whose batches are all alike.
struct Slot {
  float* first;
  int64_t mask;
};

// Run the program on the first `count` lanes of its slots, and on the rest of the last vector.
void run_steps(std::span<const int64_t> program, const Slot* slots, int64_t count);

}  // namespace plax
