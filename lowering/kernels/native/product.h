// What the ways to compute a stack of matrix products share. `product.py` chooses among them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "call.h"
#include "simd.h"
#include "view.h"

namespace plax {

// Consecutive indices.
struct Range {
  int64_t first, count;

  int64_t end() const { return first + count; }
  bool operator==(const Range&) const = default;

  // One of as many `pieces`, which are nearly equal, and are whole `unit`s but for the last.
  Range piece(int64_t index, int64_t pieces, int64_t unit) const {
    if (pieces == 1) return *this;
    const int64_t units = divide_up(count, unit);
    const int64_t from = index * units / pieces * unit, to = (index + 1) * units / pieces * unit;
    return {first + from, std::min(to, count) - from};
  }

  // Up to `most` of them, from `index` on.
  Range from(int64_t index, int64_t most) const { return {index, std::min(most, end() - index)}; }
};

// The most that `Range::piece` gives.
constexpr int64_t longest_piece(int64_t count, int64_t pieces, int64_t unit) {
  return divide_up(divide_up(count, unit), pieces) * unit;
}

constexpr Block block_of(int64_t matrix, Range rows, Range columns) {
  return {matrix, rows.first, rows.count, columns.first, columns.count};
}

// result = left @ right, for each of the matrices. Each sum may be cut into `parts`, which are then
// left apart in `result`. So that has a matrix for each layer, which is one part of one product.
struct Product {
  View left, right, result;
  int64_t matrices, rows, columns, depth, parts;

  int64_t layers() const { return matrices * parts; }
  int64_t matrix_of(int64_t layer) const { return parts == 1 ? layer : layer / parts; }

  Range terms_of(int64_t layer) const {
    return parts == 1 ? Range{0, depth} : Range{0, depth}.piece(layer % parts, parts, kTermsUnit);
  }

  static constexpr int64_t kTermsUnit = 16;
};

// For any operands: blocks of them are packed for the caches, and multiplied a tile at a time.
void multiply_blocks(Call& call, const Product& product);

// For few rows. These read the right operand once, where it lies, which must have regular axes.
// The first is for one whose rows are contiguous, and the second for one whose columns are.
void add_scaled_rows(Call& call, const Product& product);
void take_inner_products(Call& call, const Product& product);

// For many small matrices of float32 with regular axes, whose results have contiguous rows.
void multiply_small_matrices(Call& call, const Product& product);

constexpr int64_t bytes_of(Element element) { return element == Element::kWord ? 4 : 2; }

// Room for `count` floats in an odd number of cache lines, so that rows do not compete for a set.
constexpr int64_t odd_lines(int64_t count) { return round_up(count, 16) | 16; }

// As `View::read`, but each row is followed by zeros up to a whole vector.
inline void read_padded(const View& view, const Block& block, float* to, int64_t pitch) {
  for (int64_t row = 0; block.columns % kLanes != 0 && row < block.rows; ++row) {
    store(to + row * pitch + block.columns / kLanes * kLanes, Floats{});
  }
  view.read(block, to, pitch);
}

// How to read vectors of one kind of float.
template <Element kElement>
struct Reader {
  using Stored = std::conditional_t<kElement == Element::kWord, float, uint16_t>;

  static PLAX_INLINE Floats whole(const Stored* from) {
    if constexpr (kElement == Element::kWord) {
      return load(from);
    } else if constexpr (kElement == Element::kBfloat16) {
      return from_bfloat16(load<Halves>(from));
    } else {
      return from_float16(load<Halves>(from));
    }
  }

  // The first `count` lanes, and zeros after them.
  static PLAX_INLINE Floats first(const Stored* from, int64_t count) {
    if constexpr (kElement == Element::kWord) {
      return load_first(from, count);
    } else {
      Stored lanes[kLanes] = {};
      std::memcpy(lanes, from, count * sizeof(Stored));
      return whole(lanes);
    }
  }
};

template <class Function>
void with_reader(Element element, Function function) {
  switch (element) {
    case Element::kBfloat16:
      return function(Reader<Element::kBfloat16>{});
    case Element::kFloat16:
      return function(Reader<Element::kFloat16>{});
    default:
      return function(Reader<Element::kWord>{});
  }
}

}  // namespace plax
