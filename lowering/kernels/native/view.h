// An operand or a result as a stack of matrices, wherever its elements lie in memory.
//
// Transpositions, slices, reshapes and broadcasts only change strides (`views.py`), so a kernel
// reads through them. Whatever is read becomes 32-bit lanes: narrow floats are widened, and a
// bool becomes a mask of all zeros or all ones.
#pragma once

#include <cstdint>
#include <span>

#include "call.h"

namespace plax {

// How an element is stored. One of `kPosition` is not: it is its own offset, as in an `iota`.
enum class Element : int64_t { kWord, kBool, kBfloat16, kFloat16, kPosition };

struct Factor {
  int64_t size, stride;
};

// An index, as digits with a stride each. There is at least one, and the last varies fastest.
struct Axis {
  std::span<const Factor> factors;

  int64_t size() const {
    int64_t product = 1;
    for (const Factor& factor : factors) product *= factor.size;
    return product;
  }

  int64_t offset(int64_t index) const {
    int64_t sum = 0;
    for (size_t i = factors.size() - 1; i > 0; --i) {
      sum += index % factors[i].size * factors[i].stride;
      index /= factors[i].size;
    }
    return sum + index * factors[0].stride;
  }

  // Whether `stride()` leads from every element to the next.
  bool is_regular() const { return factors.size() == 1; }
  int64_t stride() const { return factors.back().stride; }
};

// A rectangle in one matrix of a stack.
struct Block {
  int64_t matrix, row, rows, column, columns;
};

struct View {
  Element element;
  void* array;
  int64_t start;
  Axis matrices, rows, columns;

  // The next view in a plan.
  static View read_from(Plan& plan, const Call& call);

  View transposed() const { return {element, array, start, matrices, columns, rows}; }

  int64_t offset(const Block& block) const {
    return start + matrices.offset(block.matrix) + rows.offset(block.row) +
           columns.offset(block.column);
  }

  // Whether its matrices are 32-bit elements with one stride for rows and one for columns.
  bool is_plain() const {
    return element == Element::kWord && rows.is_regular() && columns.is_regular();
  }

  // The first element of a block of a plain view.
  float* address(const Block& block) const { return static_cast<float*>(array) + offset(block); }

  // Copy a block to, or from, rows that are `pitch` lanes apart.
  void read(const Block& block, float* to, int64_t pitch) const;
  void write(const Block& block, const float* from, int64_t pitch) const;
};

}  // namespace plax
