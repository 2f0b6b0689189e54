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
  }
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

}  // namespace

void reduce_rows(Combiner combiner, Matrix from, float* to) {
  const int64_t vectors = from.columns / kLanes, rest = from.columns % kLanes;
  const Ints is_in_rest = lane_numbers() < static_cast<int32_t>(rest);
  with_combiner(combiner, [&](auto combine, Floats identity) {
    for (int64_t row = 0; row < from.rows; ++row) {
      const float* x = from.first + row * from.pitch;
      Floats lanes =
          fold(combine, identity, [x](int64_t i) { return load(x + i * kLanes); }, vectors);
      if (rest > 0) {
        lanes = combine(lanes, is_in_rest ? load_first(x + vectors * kLanes, rest) : identity);
      }
      to[row] = fold_lanes(lanes, combine);
    }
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
