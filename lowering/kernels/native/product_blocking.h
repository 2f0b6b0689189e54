// How a product is cut: into tasks for the threads, and into blocks for the caches.
#pragma once

#include <cstdint>

#include "product.h"

namespace plax {

// The rows of the left operand that are packed, and those of the result that are written, together.
inline constexpr int64_t kGroupRows = 48;

// A rectangle of the result, in some layers.
struct Patch {
  Range layers, rows, columns;
};

// Of all this, only `block_depth` has a bearing on the result, and that does not depend on the
// threads.
class Blocking {
 public:
  Blocking(const Product& product, int64_t threads);

  int64_t tasks() const { return layer_pieces_ * column_pieces_ * row_pieces_; }

  // What a task computes. Tasks that follow each other share their columns, within a band of rows.
  Patch patch(int64_t task) const;

  // The most that a patch has, and a block of the right operand.
  int64_t patch_rows, patch_columns, block_depth, block_columns;
  // Whether each matrix goes through scratch, or is used where it lies.
  bool packs_left, packs_right, packs_sums;
  // Whether a large right operand is used where it lies, by so few rows that all take a panel at
  // once.
  bool skims;
  // Whether the scratch holds all rows of a patch, for later blocks, and not just one group.
  bool keeps_left, keeps_sums;
  // Whether an operand comes from far enough to be worth fetching early.
  bool fetches_left, fetches_right;

 private:
  void choose_blocks();
  void choose_packing();
  void choose_tasks(int64_t threads);
  void cut(int64_t row_pieces, int64_t column_pieces);

  const Product& product_;
  bool is_one_block_deep_;
  int64_t max_block_columns_, row_unit_;
  int64_t layer_pieces_, row_pieces_, column_pieces_, bands_;
};

}  // namespace plax
