// The matrix products of a `tiles` kernel, by which attention never stores its scores.
//
// Some make a strip of the kernel's matrices from two thin operands, as queries and keys make
// scores. Others multiply a finished strip by a thin operand, as weights mix values.
#pragma once

#include <cstdint>
#include <span>

#include "call.h"
#include "tiling.h"
#include "view.h"

namespace plax {

struct StripProduct {
  // In the order of `Kind` in tiles/products.py.
  enum class Kind : int64_t {
    kMakes,        // strip = by_row @ by_column.T
    kMixesRows,    // result = strip @ by_column
    kMixesColumns  // result += strip.T @ by_row
  };
  // Where its arrays start in a task's scratch memory, in lanes.
  struct Places {
    int64_t strip, by_row, by_column;
  };

  Kind kind;
  Places places;
  // Thin matrices, with a row for each row of the kernel's, or for each column. One of the two
  // is the result of a product that mixes.
  View by_row;
  Total by_column;

  static StripProduct read_from(Plan& plan, const Call& call);
};

// The products as one task runs them.
class StripProducts {
 public:
  StripProducts(std::span<const StripProduct> products, const Tiling& tiling, float* scratch)
      : products_(products), tiling_(tiling), scratch_(scratch) {}

  // Pack the operands that all strips of a piece share.
  void begin_piece(const Block& piece) const;
  // Pack the operands of one strip.
  void begin_strip(const Block& strip) const;

  // The greatest magnitude of what `begin_piece` has packed, or NaN.
  float largest_by_column() const;
  // Given that, a magnitude that no element of a product made for this `strip` exceeds. It is
  // finite only if all thin operands are, so that a zero in the strip adds nothing.
  float bound_on_scores(const Block& strip, float largest_by_column) const;

  // The first column of `strip` must start a panel. Its rows lie `pitch` apart.
  void make(const Block& strip, int64_t pitch) const;
  void mix(const Block& strip, int64_t pitch) const;

  void end_piece(const Block& piece) const;

 private:
  std::span<const StripProduct> products_;
  const Tiling& tiling_;
  float* scratch_;
};

}  // namespace plax
