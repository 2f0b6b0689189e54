// A matrix product whose left operand is gathered from an image as it is read.
//
// The element at (row, k) lies at an offset for the row plus an offset for k. With a row for each
// pixel and k over the window, that is a convolution. With a row for each tap and k over the
// pixels, it is the gradient of the weights. No matrix of patches is stored for either.
#pragma once

#include <cstdint>
#include <span>

#include "lookahead.h"
#include "simd.h"

namespace plax {

// The most vectors of columns whose sums stay in registers.
inline constexpr int kGatheredVectors = kRegisters / 8;

// `length` consecutive values of k, of which the first has this offset.
struct Run {
  int64_t offset, length;
};

struct Gathered {
  const float* first;
  std::span<const int64_t> rows;
  std::span<const Run> runs;
  // From one k of a run to the next.
  int64_t step;
  // Whether each column has an element of its own, beside that of the column before, as in a
  // depthwise convolution. They are read in whole vectors.
  bool is_per_column = false;
};

// A row for each k, padded to whole vectors.
struct Panel {
  const float* first;
  int64_t pitch, columns;
};

struct Scattered {
  float* first;
  const int64_t* rows;
  // Whether the product is added to what is there.
  bool accumulates;
};

// sums (+)= left @ right, for at most `kGatheredVectors` vectors of columns.
void multiply_gathered(const Gathered& left, const Panel& right, const Scattered& sums,
                       Lookahead& lookahead);

}  // namespace plax
