// Reductions of a small matrix. Long ones are halved, so that the error grows with the logarithm.
#pragma once

#include <cstdint>

namespace plax {

// In the order of `Combiner` in tiles/nodes.py.
enum class Combiner : int64_t {
  kAdd,
  kMaximum,
  kMinimum,
  kAnd,
  kOr,
  kAddIntegers,
  // The index of the first NaN, or else of the first extremum. Only for a whole row or band.
  kArgmax,
  kArgmin,
};

struct Matrix {
  const float* first;
  int64_t rows, columns, pitch;
};

// to[row] = all of that row, combined
void reduce_rows(Combiner combiner, Matrix from, float* to);

// to[column] = all of that column, combined, with what is there if it `accumulates`.
// There must be room for a whole last vector.
void reduce_columns(Combiner combiner, Matrix from, float* to, bool accumulates);

// to[band, column] = that column of each `band_rows` rows, combined.
// There must be room for a whole last vector.
void reduce_bands(Combiner combiner, Matrix from, int64_t band_rows, float* to);

}  // namespace plax
