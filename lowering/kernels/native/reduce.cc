#include "reduce.h"

#include <algorithm>
#include <limits>

#include "simd.h"

namespace plax {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Up to this many vectors are combined in four chains, and more are halved.
constexpr int64_t kChained = 128;
// Fewer rows are added to the result one after another.
constexpr int64_t kFewRows = 4;

// Call `function(combine, identity)`.
template <class Function>
void with_combiner(Combiner combiner, Function function) {
  const auto on_words = [](auto combine) {
    return [=](Floats x, Floats y) { return as<Floats>(combine(as<Words>(x), as<Words>(y))); };
  };
  switch (combiner) {
    case Combiner::kAdd:
      return function([](Floats x, Floats y) { return x + y; }, Floats{});
    case Combiner::kMaximum:
      return function([](Floats x, Floats y) { return maximum(x, y); }, splat(-kInfinity));
    case Combiner::kMinimum:
      return function([](Floats x, Floats y) { return minimum(x, y); }, splat(kInfinity));
    case Combiner::kAnd:
      return function(on_words([](Words x, Words y) { return x & y; }), as<Floats>(~Words{}));
    case Combiner::kOr:
      return function(on_words([](Words x, Words y) { return x | y; }), Floats{});
    case Combiner::kAddIntegers:
      return function(on_words([](Words x, Words y) { return x + y; }), Floats{});
    default:
      __builtin_unreachable();
  }
}

bool finds_index(Combiner combiner) {
  return combiner == Combiner::kArgmax || combiner == Combiner::kArgmin;
}

// The vectors `get(first)` to `get(last - 1)`, combined lane by lane.
template <class Combine, class Get>
PLAX_INLINE Floats chain(Combine combine, Floats identity, Get get, int64_t first, int64_t last) {
  Floats a = identity;
  if (last - first >= 8) {
    Floats b = get(first), c = get(first + 1), d = get(first + 2);
    a = combine(a, get(first + 3));
    for (first += 4; first + 4 <= last; first += 4) {
      b = combine(b, get(first));
      c = combine(c, get(first + 1));
      d = combine(d, get(first + 2));
      a = combine(a, get(first + 3));
    }
    a = combine(combine(a, b), combine(c, d));
  }
  for (; first < last; ++first) a = combine(a, get(first));
  return a;
}

template <class Combine, class Get>
Floats halve(Combine combine, Floats identity, Get get, int64_t first, int64_t last) {
  if (last - first <= kChained) return chain(combine, identity, get, first, last);
  const int64_t middle = (first + last) / 2;
  return combine(halve(combine, identity, get, first, middle),
                 halve(combine, identity, get, middle, last));
}

template <class Combine, class Get>
PLAX_INLINE Floats fold(Combine combine, Floats identity, Get get, int64_t count) {
  return count <= kChained ? chain(combine, identity, get, 0, count)
                           : halve(combine, identity, get, 0, count);
}

// The `kLanes / kWidth` vectors at `x` in one, each combined pairwise down to `kWidth` lanes.
template <int kWidth, class Combine>
PLAX_INLINE Floats fold_abreast(const Floats* x, Combine combine) {
  if constexpr (kWidth == kLanes) {
    return *x;
  } else {
    const Floats a = fold_abreast<2 * kWidth>(x, combine);
    const Floats b = fold_abreast<2 * kWidth>(x + kLanes / (2 * kWidth), combine);
    return combine(shuffle(a, b, [](int lane) { return lane + lane / kWidth * kWidth; }),
                   shuffle(a, b, [](int lane) { return lane + lane / kWidth * kWidth + kWidth; }));
  }
}

// to[row] = all lanes of `term(row, column, x)` combined, over each vector `x` of that row.
template <class Combine, class Term>
PLAX_INLINE void fold_rows(Combine combine, Floats identity, Term term, Matrix from, float* to) {
  const int64_t vectors = from.columns / kLanes, rest = from.columns % kLanes;
  const Ints is_in_rest = lane_numbers() < static_cast<int32_t>(rest);
  // Combining the lanes of many rows together takes half the steps, which counts if they are short.
  for (int64_t top = 0; top < from.rows; top += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, from.rows - top);
    Floats lanes[kLanes];
    for (int64_t row = top; row < top + count; ++row) {
      const float* x = from.first + row * from.pitch;
      const auto whole = [=](int64_t i) { return term(row, i * kLanes, load(x + i * kLanes)); };
      Floats folded = fold(combine, identity, whole, vectors);
      if (rest > 0) {
        const Floats last = term(row, vectors * kLanes, load_first(x + vectors * kLanes, rest));
        folded = combine(folded, is_in_rest ? last : identity);
      }
      lanes[row - top] = folded;
    }
    if (count == kLanes) {
      store(to + top, fold_abreast<1>(lanes, combine));
    } else {
      for (int64_t i = 0; i < count; ++i) to[top + i] = fold_lanes(lanes[i], combine);
    }
  }
}

// Where `x` is the `extremum` of some elements. If that is NaN, any NaN is.
PLAX_INLINE Ints attains(Floats x, Floats extremum) { return (x == extremum) | (x != x); }

// Call `function(combine)` with what finds the extremum whose index `combiner` is for.
template <class Function>
void with_extremum(Combiner combiner, Function function) {
  if (combiner == Combiner::kArgmax)
    return function([](Floats x, Floats y) { return maximum(x, y); });
  function([](Floats x, Floats y) { return minimum(x, y); });
}

// For each lane, the first of `get(0)` to `get(count - 1)` that attains their extremum.
template <class Combine, class Get>
PLAX_INLINE Floats first_extremum(Combine combine, Get get, int64_t count) {
  const Floats extremum = chain(combine, get(0), get, 1, count);
  Ints first{}, index = Ints{} + static_cast<int32_t>(count);
  for (int64_t i = count - 1; i >= 0; --i) {
    index -= 1;
    first = attains(get(i), extremum) ? index : first;
  }
  return as<Floats>(first);
}

// Rows of at most a vector are transposed, so that each has a lane.
void search_short_rows(Combiner combiner, Matrix from, float* to) {
  for (int64_t top = 0; top < from.rows; top += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, from.rows - top);
    Floats square[kLanes];
  PLAX_UNROLL for (int i = 0; i < kLanes; ++i) {
      square[i] = load_first(from.first + (top + std::min<int64_t>(i, count - 1)) * from.pitch, from.columns);
    }
    transpose(square);
    with_extremum(combiner, [&](auto combine) {
      const auto get = [&](int64_t column) { return square[column]; };
      store_first(to + top, first_extremum(combine, get, std::min<int64_t>(from.columns, kLanes)), count);
    });
  }
}

// In longer rows, one pass finds the extrema, and a second the first column that attains each.
void search_long_rows(Combiner combiner, Matrix from, float* to) {
  reduce_rows(combiner == Combiner::kArgmax ? Combiner::kMaximum : Combiner::kMinimum, from, to);
  const Ints nowhere = Ints{} + std::numeric_limits<int32_t>::max();
  const auto earlier = [](Floats i, Floats j) { return as<Ints>(i) < as<Ints>(j) ? i : j; };
  const auto place = [=](int64_t row, int64_t column, Floats x) {
    return as<Floats>(attains(x, splat(to[row])) ? lane_numbers() + static_cast<int32_t>(column) : nowhere);
  };
  fold_rows(earlier, as<Floats>(nowhere), place, from, to);
}

// to[band, column] = `reduce(get)`, where `get(row)` is a vector of columns in a row of that band.
// A vector that runs over does so into a band that is written later.
template <class Reduce>
PLAX_INLINE void for_bands(Matrix from, int64_t band_rows, float* to, Reduce reduce) {
  for (int64_t top = 0; top < from.rows; top += band_rows, to += from.columns) {
    for (int64_t column = 0; column < from.columns; column += kLanes) {
      const float* x = from.first + top * from.pitch + column;
      const int64_t count = std::min<int64_t>(kLanes, from.columns - column);
      store(to + column,
            reduce([=](int64_t row) { return load_first(x + row * from.pitch, count); }));
    }
  }
}

}  // namespace

void reduce_rows(Combiner combiner, Matrix from, float* to) {
  if (finds_index(combiner)) {
    return (from.columns <= kLanes ? search_short_rows : search_long_rows)(combiner, from, to);
  }
  with_combiner(combiner, [&](auto combine, Floats identity) {
    fold_rows(combine, identity, [](int64_t, int64_t, Floats x) { return x; }, from, to);
  });
}

void reduce_bands(Combiner combiner, Matrix from, int64_t band_rows, float* to) {
  if (finds_index(combiner)) {
    return with_extremum(combiner, [&](auto combine) {
      for_bands(from, band_rows, to, [=](auto get) { return first_extremum(combine, get, band_rows); });
    });
  }
  with_combiner(combiner, [&](auto combine, Floats identity) {
    for_bands(from, band_rows, to,
              [=](auto get) { return fold(combine, identity, get, band_rows); });
  });
}

void reduce_columns(Combiner combiner, Matrix from, float* to, bool accumulates) {
  const int64_t pitch = from.pitch, rows = from.rows, columns = from.columns;
  with_combiner(combiner, [&](auto combine, Floats identity) {
    if (rows < kFewRows) {
      const int64_t whole = columns / kLanes * kLanes;
      for (int64_t row = 0; row < rows; ++row) {
        const float* x = from.first + row * pitch;
        const bool is_first = row == 0 && !accumulates;
        const auto add = [&](float* sum, Floats y) {
          store(sum, combine(is_first ? identity : load(sum), y));
        };
        for (int64_t column = 0; column < whole; column += kLanes)
          add(to + column, load(x + column));
        if (whole < columns) add(to + whole, load_first(x + whole, columns - whole));
      }
      return;
    }
    const auto reduce = [&](int64_t column, auto get) {
      const Floats lanes = fold(combine, identity, get, rows);
      store(to + column, accumulates ? combine(load(to + column), lanes) : lanes);
    };
    int64_t column = 0;
    for (const float* x = from.first; column + kLanes <= columns; column += kLanes, x += kLanes) {
      reduce(column, [=](int64_t row) { return load(x + row * pitch); });
    }
    if (const int64_t rest = columns - column; rest > 0) {
      reduce(column, [=, x = from.first + column](int64_t row) {
        return load_first(x + row * pitch, rest);
      });
    }
  });
}

}  // namespace plax
