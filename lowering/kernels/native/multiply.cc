#include "multiply.h"

#include <algorithm>

namespace plax {
namespace {

// The terms that a tile adds for each step of the prefetcher.
constexpr int kPrefetchPeriod = 8;

// What all tiles of a panel share. Of its last vector, `last` lanes are real.
struct Panel {
  int64_t depth, last;
  Left left;
  Right right;
  Sums sums;
  Prefetcher* prefetcher;
};

// Add the terms at one depth to a tile of sums.
template <int kRows, int kVectors>
PLAX_INLINE void add_terms(Floats (&tile)[kRows][kVectors], const float* a,
                           const int64_t (&offsets)[kRows], const float* b) {
  Floats terms[kVectors];
  PLAX_UNROLL for (int v = 0; v < kVectors; ++v) terms[v] = load(b + v * kLanes);
  PLAX_UNROLL for (int row = 0; row < kRows; ++row) {
    const Floats factor = splat(a[offsets[row]]);
    PLAX_UNROLL for (int v = 0; v < kVectors; ++v) {
      tile[row][v] = multiply_add(factor, terms[v], tile[row][v]);
    }
  }
}

template <int kRows, int kVectors, class Write>
PLAX_INLINE void for_sums(Floats (&tile)[kRows][kVectors], float* to, int64_t pitch, Write write) {
  PLAX_UNROLL for (int row = 0; row < kRows; ++row, to += pitch) {
    PLAX_UNROLL for (int v = 0; v < kVectors; ++v) {
      write(to + v * kLanes, tile[row][v], v + 1 == kVectors);
    }
  }
}

// The rows from `first` on, whose sums stay in registers.
template <int kRows, int kVectors>
__attribute__((noinline)) void multiply_tile(const Panel& panel, int64_t first) {
  const int64_t row_stride = panel.left.row_stride, depth_stride = panel.left.depth_stride;
  const int64_t pitch = panel.right.pitch;
  const float *a = panel.left.first + first * row_stride, *b = panel.right.first;
  int64_t offsets[kRows] = {};
  PLAX_UNROLL for (int row = 1; row < kRows; ++row) offsets[row] = hidden(row * row_stride);
  Floats tile[kRows][kVectors] = {};
  Prefetcher* const prefetcher = panel.prefetcher;
  int64_t depth = panel.depth;
  for (; depth >= kPrefetchPeriod; depth -= kPrefetchPeriod) {
    if (prefetcher != nullptr && !prefetcher->is_done()) prefetcher->step();
    _Pragma("GCC unroll 4") for (int k = 0; k < kPrefetchPeriod; ++k) {
      add_terms(tile, a, offsets, b);
      a = hidden(a + depth_stride), b = hidden(b + pitch);
    }
  }
  _Pragma("GCC unroll 1") for (; depth > 0; --depth) {
    add_terms(tile, a, offsets, b);
    a = hidden(a + depth_stride), b = hidden(b + pitch);
  }

  const auto [sums, sums_pitch, accumulates] = panel.sums;
  float* to = sums + first * sums_pitch;
  if (const int64_t last = panel.last; last < kLanes) {
    for_sums(tile, to, sums_pitch, [&](float* at, Floats x, bool is_last) {
      if (accumulates) x += is_last ? load_first(at, last) : load(at);
      is_last ? store_first(at, x, last) : store(at, x);
    });
  } else if (accumulates) {
    for_sums(tile, to, sums_pitch, [](float* at, Floats x, bool) { store(at, x + load(at)); });
  } else {
    for_sums(tile, to, sums_pitch, [](float* at, Floats x, bool) { store(at, x); });
  }
}

// The rows of one panel from `row` to `end`, `kRows` at a time and then fewer.
template <int kVectors, int kRows>
PLAX_INLINE void multiply_rows(const Panel& panel, int64_t row, int64_t end) {
  constexpr int64_t kLeftOver = kRows > kMinTileRows ? kMinTileRows : 0;
  for (; end - row == kRows || end - row >= kRows + kLeftOver; row += kRows) {
    multiply_tile<kRows, kVectors>(panel, row);
  }
  if constexpr (kRows > 1) {
    if (row < end) multiply_rows<kVectors, kRows - 1>(panel, row, end);
  }
}

template <int kVectors>
PLAX_INLINE void multiply_panel(Panel& panel, int64_t rows, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) return multiply_panel<kVectors - 1>(panel, rows, columns);
  }
  panel.last = columns - (kVectors - 1) * kLanes;
  // A narrow panel takes more rows, to have as many sums in flight.
  multiply_rows<kVectors, 2 * kVectors <= kPanelVectors ? 8 : kPanelRows>(panel, 0, rows);
}

}  // namespace

void multiply(int64_t rows, int64_t columns, int64_t depth, Left left, Right right, Sums sums,
              Prefetcher* prefetcher) {
  Panel panel{depth, kLanes, left, right, sums, prefetcher};
  for (; columns > 0; columns -= kPanelColumns) {
    multiply_panel<kPanelVectors>(panel, rows, std::min(kPanelColumns, columns));
    panel.right.first += right.panel_stride;
    panel.sums.first += kPanelColumns;
  }
}

}  // namespace plax
