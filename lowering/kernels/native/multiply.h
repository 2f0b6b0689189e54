// The product of two small matrices that are in the cache, on which the other kernels stand.
#pragma once

#include <cstdint>

#include "prefetch.h"
#include "simd.h"

namespace plax {

// A panel is as many columns as the registers can keep sums for, over `kPanelRows` rows.
inline constexpr int kPanelVectors = kRegisters / 8;
inline constexpr int64_t kPanelColumns = kPanelVectors * kLanes, kPanelRows = 6;
// A shorter tile has too few sums in flight, so two of middling height are faster than it and a
// tall.
inline constexpr int64_t kMinTileRows = 4;

// The left operand is read an element at a time, and so may have any strides.
struct Left {
  const float* first;
  int64_t row_stride, depth_stride;
};

// The rows of the right operand are read in whole vectors, so each must be padded to one.
struct Right {
  const float* first;
  int64_t pitch;
  // From one panel to the next, which is further if each has been packed on its own.
  int64_t panel_stride = kPanelColumns;
};

struct Sums {
  float* first;
  int64_t pitch;
  // Whether the product is added, once it is complete, to what is there.
  bool accumulates;
};

// sums[rows, columns] (+)= left[rows, depth] @ right[depth, columns]. Each sum takes its terms in
// order, so its bits do not depend on how a larger product was cut into blocks of rows or columns.
// A `prefetcher` is given a step every hundred cycles or so.
void multiply(int64_t rows, int64_t columns, int64_t depth, Left left, Right right, Sums sums,
              Prefetcher* prefetcher = nullptr);

}  // namespace plax
