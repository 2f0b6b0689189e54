#include "gathered.h"

#include <algorithm>

namespace plax {
namespace {

// So much of the right operand stays in the first cache while all rows pass over it.
constexpr int64_t kPanelFloats = 5 << 10;

// The sums of `kRows` rows from `row` on. Beyond the last row, that one is computed again.
template <bool kPerColumn, int kRows, int kVectors>
PLAX_INLINE void multiply_tile(const Gathered& left, const Panel& right, const Scattered& sums,
                               int64_t row) {
  const int64_t rows = std::ssize(left.rows) - row, step = left.step, pitch = right.pitch;
  const float* a[kRows];
  PLAX_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = left.first + left.rows[row + std::min<int64_t>(r, rows - 1)];
  }
  Floats tile[kRows][kVectors] = {};
  const float* b = right.first;
  for (const Run& run : left.runs) {
    int64_t k = run.offset;
    const float* const end = b + run.length * pitch;
    do {
      asm("" : "+r"(k));  // or the compiler advances a pointer for each row
      Floats terms[kVectors];
      PLAX_UNROLL for (int v = 0; v < kVectors; ++v) terms[v] = load(b + v * kLanes);
      PLAX_UNROLL for (int r = 0; r < kRows; ++r) {
        PLAX_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Floats factor = kPerColumn ? load(a[r] + k + v * kLanes) : splat(a[r][k]);
          tile[r][v] = multiply_add(factor, terms[v], tile[r][v]);
        }
      }
      k += step;
    } while ((b += pitch) != end);
  }

  const int64_t last = right.columns - (kVectors - 1) * kLanes;
  float* const first = sums.first;
  const int64_t* const offsets = sums.rows + row;
  const auto finish = [&](bool accumulates, bool is_whole) __attribute__((always_inline)) {
    PLAX_UNROLL for (int r = 0; r < kRows; ++r) {
      if (r >= rows) break;
      float* to = first + offsets[r];
      PLAX_UNROLL for (int v = 0; v < kVectors; ++v, to += kLanes) {
        if (is_whole || v + 1 < kVectors) {
          store(to, accumulates ? load(to) + tile[r][v] : tile[r][v]);
        } else {
          store_first(to, accumulates ? load_first(to, last) + tile[r][v] : tile[r][v], last);
        }
      }
    }
  };
  if (last < kLanes) return finish(sums.accumulates, false);
  sums.accumulates ? finish(true, true) : finish(false, true);
}

template <int kVectors>
void multiply_rows(const Gathered& left, const Panel& right, const Scattered& sums, int64_t depth, Lookahead& lookahead) {
  if constexpr (kVectors > 1) {
    if (right.columns <= (kVectors - 1) * kLanes) {
      return multiply_rows<kVectors - 1>(left, right, sums, depth, lookahead);
    }
  }
  constexpr int kRows = kVectors == kGatheredVectors ? 6 : 8;
  const int64_t rows = std::ssize(left.rows), lines = lookahead.share_of(kRows * kVectors * depth);
  for (int64_t row = 0; row < rows;) {
    lookahead.fetch(lines);
    if (left.is_per_column) {  // five rows waste least of windows of 9, 25 and 49 taps
      multiply_tile<true, 5, kVectors>(left, right, sums, row);
      row += 5;
    } else if (rows - row > 4 && (kRows == 8 || rows - row != 8)) {
      multiply_tile<false, kRows, kVectors>(left, right, sums, row);
      row += kRows;
    } else {
      multiply_tile<false, 4, kVectors>(left, right, sums, row);
      row += 4;
    }
  }
}

}  // namespace

void multiply_gathered(const Gathered& left, const Panel& right, const Scattered& sums, Lookahead& lookahead) {
  int64_t depth = 0;
  for (const Run& run : left.runs) depth += run.length;
  if (depth * right.pitch <= kPanelFloats) {
    return multiply_rows<kGatheredVectors>(left, right, sums, depth, lookahead);
  }

  const int64_t share = divide_up(depth, divide_up(depth * right.pitch, kPanelFloats));
  Run runs[kPanelFloats / kLanes + 1];
  Gathered part = left;
  const Run* run = left.runs.data();
  for (int64_t done = 0, within = 0; done < depth; done += share) {
    size_t count = 0;
    for (int64_t wanted = std::min(share, depth - done); wanted > 0;) {
      const int64_t length = std::min(wanted, run->length - within);
      runs[count++] = {run->offset + within * left.step, length};
      wanted -= length;
      if ((within += length) == run->length) ++run, within = 0;
    }
    part.runs = {runs, count};
    multiply_rows<kGatheredVectors>(part,
                                    {right.first + done * right.pitch, right.pitch, right.columns},
                                    {sums.first, sums.rows, sums.accumulates || done > 0}, share, lookahead);
  }
}

}  // namespace plax
