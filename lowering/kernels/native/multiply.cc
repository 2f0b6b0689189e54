#include "multiply.h"

#include <algorithm>

namespace plax {
namespace {

// A tile of sums that stay in registers. Of its last vector, `last` lanes are real.
template <int kRows, int kVectors>
void multiply_tile(int64_t depth, Left left, Right right, Sums sums, int64_t last) {
  Floats tile[kRows][kVectors] = {};
  if (sums.accumulates) {
  PLAX_UNROLL for (int row = 0; row < kRows; ++row) {
      PLAX_UNROLL for (int v = 0; v < kVectors; ++v) {
        const float* from = sums.first + row * sums.pitch + v * kLanes;
        tile[row][v] = v + 1 < kVectors || last == kLanes ? load(from) : load_first(from, last);
      }
    }
  }
  const float *a = left.first, *b = right.first;
  for (int64_t k = 0; k < depth; ++k, a += left.depth_stride, b += right.pitch) {
    Floats terms[kVectors];
    PLAX_UNROLL for (int v = 0; v < kVectors; ++v) terms[v] = load(b + v * kLanes);
    PLAX_UNROLL for (int row = 0; row < kRows; ++row) {
      const Floats factor = splat(a[row * left.row_stride]);
      PLAX_UNROLL for (int v = 0; v < kVectors; ++v) {
        tile[row][v] = multiply_add(factor, terms[v], tile[row][v]);
      }
    }
  }
  PLAX_UNROLL for (int row = 0; row < kRows; ++row) {
    PLAX_UNROLL for (int v = 0; v < kVectors; ++v) {
      float* to = sums.first + row * sums.pitch + v * kLanes;
      v + 1 < kVectors || last == kLanes ? store(to, tile[row][v])
                                         : store_first(to, tile[row][v], last);
    }
  }
}

// All rows of one panel, `kRows` at a time and then fewer.
template <int kVectors, int kRows>
void multiply_rows(int64_t rows, int64_t depth, Left left, Right right, Sums sums, int64_t last) {
  // Two short tiles are slower than two of middling height, as they have too few sums in flight.
  for (; rows >= kRows && (kRows < 5 || rows == kRows || rows >= kRows + 3); rows -= kRows) {
    multiply_tile<kRows, kVectors>(depth, left, right, sums, last);
    left.first += kRows * left.row_stride;
    sums.first += kRows * sums.pitch;
  }
  if constexpr (kRows > 1) {
    if (rows > 0) multiply_rows<kVectors, kRows - 1>(rows, depth, left, right, sums, last);
  }
}

template <int kVectors>
void multiply_panel(int64_t rows, int64_t columns, int64_t depth, Left left, Right right,
                    Sums sums) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) {
      return multiply_panel<kVectors - 1>(rows, columns, depth, left, right, sums);
    }
  }
  // A narrow panel takes more rows, to have as many sums in flight.
  constexpr int kRows = 2 * kVectors <= kPanelVectors ? 8 : kPanelRows;
  multiply_rows<kVectors, kRows>(rows, depth, left, right, sums, columns - (kVectors - 1) * kLanes);
}

}  // namespace

void multiply(int64_t rows, int64_t columns, int64_t depth, Left left, Right right, Sums sums) {
  for (int64_t column = 0; column < columns; column += kPanelColumns) {
    multiply_panel<kPanelVectors>(rows, std::min(kPanelColumns, columns - column), depth, left,
                                  {right.first + column, right.pitch},
                                  {sums.first + column, sums.pitch, sums.accumulates});
  }
}

}  // namespace plax
