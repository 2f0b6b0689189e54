// How the work of a `tiles` kernel is divided, and how the parts of its sums are brought together.
#pragma once

#include <algorithm>
#include <cstdint>

#include "call.h"
#include "reduce.h"
#include "simd.h"
#include "view.h"

namespace plax {

// A stack of matrices is cut into pieces, by its shape alone, and a task takes a run of them.
// A piece is worked through a strip of rows at a time, and a strip a tile at a time.
struct Tiling {
  int64_t matrices, rows, columns;
  int64_t piece_rows, piece_columns, strip_rows;
  // The most lanes that a tile has, and the most rows.
  int64_t tile_lanes, tile_rows;
  int64_t pieces_per_task;
  // Pieces and tiles are whole bands of so many rows.
  int64_t band_rows;

  int64_t pieces_down() const { return divide_up(rows, piece_rows); }
  int64_t pieces_across() const { return divide_up(columns, piece_columns); }
  int64_t pieces() const { return matrices * pieces_down() * pieces_across(); }

  Block piece(int64_t index) const {
    const int64_t across = pieces_across(), down = pieces_down();
    const int64_t column = index % across * piece_columns, row = index / across % down * piece_rows;
    return {index / across / down, row, std::min(piece_rows, rows - row), column,
            std::min(piece_columns, columns - column)};
  }
};

// A result to which several pieces of a matrix contribute. Each leaves its part in the workspace,
// and they are combined in a fixed order, whichever threads made them.
struct Total {
  View view;
  Combiner combiner;
  int64_t parts;
  float* workspace;

  static Total read_from(Plan& plan, const Call& call);

  void contribute(int64_t part, const Block& block, const float* from, int64_t pitch) const;

  // Write the result, once all parts are there.
  void finish(Call& call) const;
};

}  // namespace plax
