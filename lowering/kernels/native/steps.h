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

// Where in its slot a batch finds a value. In the order of `Indexing` in tiles/nodes.py.
enum class Indexing : int64_t {
  kBatch,     // at the start, as the value lives no longer than its batch
  kUniform,   // at the start, as all its lanes are alike
  kPosition,  // at the batch's position in the tile
  kColumn,    // at its position in a row, which the slot repeats for the length of a batch
};

struct Slot {
  float* first;
  Indexing indexing;
};

// Run the program on the first `count` lanes of its slots, and on the rest of the last vector.
// Rows are `pitch` lanes apart.
void run_steps(std::span<const int64_t> program, const Slot* slots, int64_t count, int64_t pitch);

// How many times that runs through the program, which is what its time goes by.
constexpr int64_t passes_for(int64_t count) {
  constexpr int64_t kSmallBatch = kBatchVectors / 4;
  const int64_t vectors = divide_up(count, kLanes);
  return vectors / kBatchVectors + vectors % kBatchVectors / kSmallBatch + vectors % kSmallBatch;
}

}  // namespace plax
