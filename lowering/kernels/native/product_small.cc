// A stack of small products, as of the rotations of many bodies.
//
// One takes less time than choosing blocks for it would. So all is read and written where it lies,
// but for a right operand whose rows are not contiguous.
#include "product.h"

namespace plax {
namespace {

// The vectors of multiplications that are worth waking a thread for.
constexpr int64_t kTaskWork = 1 << 15;
// The floats of right operands that are transposed at a time, which stay in the first cache.
constexpr int64_t kPackedLanes = 2048;

// One product, or a vector's width of its columns.
struct Small {
  const float *left, *right;
  float* result;
  int64_t left_down, left_across, right_pitch, result_pitch;
  int64_t rows, columns, depth;
};

template <int kRows>
PLAX_INLINE void multiply_rows(const Small& small, int64_t top) {
  const float* left = small.left + top * small.left_down;
  Floats sums[kRows] = {};
  _Pragma("GCC unroll 1") for (int64_t term = 0; term < small.depth;
                               ++term, left += small.left_across) {
    const Floats y = load_first(small.right + term * small.right_pitch, small.columns);
    PLAX_UNROLL for (int row = 0; row < kRows; ++row) {
      sums[row] = multiply_add(splat(left[row * small.left_down]), y, sums[row]);
    }
  }
  PLAX_UNROLL for (int row = 0; row < kRows; ++row) {
    store_first(small.result + (top + row) * small.result_pitch, sums[row], small.columns);
  }
}

PLAX_INLINE void multiply_small(Small small) {
  for (int64_t rest = small.columns; rest > 0; rest -= kLanes) {
    small.columns = std::min<int64_t>(rest, kLanes);
    int64_t top = 0;
    for (; top + 4 <= small.rows; top += 4) multiply_rows<4>(small, top);
    if (small.rows - top == 3) multiply_rows<3>(small, top);
    if (small.rows - top == 2) multiply_rows<2>(small, top);
    if (small.rows - top == 1) multiply_rows<1>(small, top);
    small.right += small.columns, small.result += small.columns;
  }
}

PLAX_INLINE float* first_of(const View& view, int64_t matrix) {
  return static_cast<float*>(view.array) + view.start + view.matrices.offset(matrix);
}

// Copy some matrices of the right operand to one after another, with contiguous rows.
void pack(const Product& product, Range matrices, float* to) {
  const int64_t down = product.right.rows.stride(), across = product.right.columns.stride();
  const int64_t depth = product.depth, columns = product.columns;
  for (int64_t matrix = matrices.first; matrix < matrices.end(); ++matrix) {
    const float* from = first_of(product.right, matrix);
    for (int64_t term = 0; term < depth; ++term, from += down) {
      _Pragma("GCC unroll 1") for (int64_t column = 0; column < columns; ++column) *to++ = from[column * across];
    }
  }
}

}  // namespace

void multiply_small_matrices(Call& call, const Product& product) {
  const View &left = product.left, &right = product.right, &result = product.result;
  const bool packs = right.columns.stride() != 1;
  const int64_t size = product.depth * product.columns, abreast = divide_up(kPackedLanes, size);
  const int64_t work = (product.rows + 4) * (product.depth + 4) * divide_up(product.columns, kLanes);
  const int64_t tasks = std::clamp<int64_t>(product.matrices * work / kTaskWork, 1, product.matrices);
  call.parallel(tasks, Arena::bytes(abreast * size), [&](int64_t task, Arena arena) {
    float* packed = arena.take(abreast * size);
    Small small{nullptr, nullptr, nullptr, left.rows.stride(), left.columns.stride(),
                packs ? product.columns : right.rows.stride(), result.rows.stride(),
                product.rows, product.columns, product.depth};
    const Range all = Range{0, product.matrices}.piece(task, tasks, 1);
    for (int64_t first = all.first; first < all.end(); first += abreast) {
      const Range matrices = all.from(first, abreast);
      if (packs) pack(product, matrices, packed);
      for (int64_t matrix = first; matrix < matrices.end(); ++matrix) {
        small.left = first_of(left, matrix), small.result = first_of(result, matrix);
        small.right = packs ? packed + (matrix - first) * size : first_of(right, matrix);
        multiply_small(small);
      }
    }
  });
}

}  // namespace plax
