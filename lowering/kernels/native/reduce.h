// Reductions of a small matrix. Long ones are halved, so that the error grows with the logarithm.
#pragma once

#include <cstdint>

namespace plax {

// In the order of `Combiner` in tiles/nodes.py.
enum class Combiner : int64_t { kAdd, kMaximum, kMinimum, kAnd, kOr, kAddIntegers };

struct Matrix {
  const float* first;
  int64_t rows, columns, pitch;
};

// to[row] = all of that row, combined
void reduce_rows(Combiner combiner, Matrix from, float* to);

// to[column] = all of that column, combined, with what is there if it `accumulates`.
// There must be room for a whole last vector.
void reduce_columns(Combiner combiner, Matrix from, float* to, bool accumulates);

}  // namespace plax
