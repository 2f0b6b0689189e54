// Fusion over tiles: elementwise work and reductions on a stack of matrices, in one pass over
// memory.
//
// A tile is a few rows that fit in the first cache. Its program runs in stages, since a row must be
// reduced before the result can be spread over it again.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "call.h"
#include "multiply.h"
#include "reduce.h"
#include "steps.h"
#include "strip_products.h"
#include "tile_program.h"
#include "tiling.h"
#include "view.h"

namespace plax {
namespace {

using namespace tiled;

// It may run over, to the end of a vector.
PLAX_INLINE void fill(float* to, int64_t count, uint32_t bits) {
  const Words x = Words{} + bits;
  for (int64_t lane = 0; lane < count; lane += kLanes) store(to + lane, x);
}

class Task {
 public:
  Task(const Program& program, Arena arena)
      : program_(program),
        tiling_(program.tiling),
        slots_(arena.take<Slot>(program.places.size())),
        scratch_(arena.take(program.scratch_lanes)),
        is_used_(arena.take(0)),
        products_(program.products, program.tiling, scratch_) {
    for (size_t slot = 0; slot < program.places.size(); ++slot) {
      slots_[slot] = {own(slot), program.places[slot].indexing};
    }
    for (const auto& [slot, bits] : program.constants) {
      fill(own(slot), kBatchLanes, static_cast<uint32_t>(bits));
    }
  }

  void run(const Block& piece) {
    products_.begin_piece(piece);
    const float largest = program_.has_mask() ? products_.largest_by_column() : 0;
    for (int64_t row = 0; row < piece.rows; row += tiling_.strip_rows) {
      Block strip = piece;
      strip.row += row;
      strip.rows = std::min(tiling_.strip_rows, piece.rows - row);
      products_.begin_strip(strip);
      if (!(program_.has_mask() && run_masked(strip, piece, largest)))
        run_strip(strip, piece, kNoWitness);
    }
    products_.end_piece(piece);
    for (const Accumulation& accumulation : program_.accumulations) contribute(accumulation, piece);
  }

 private:
  static constexpr int64_t kNoWitness = -1;

  float* own(int64_t slot) const { return scratch_ + program_.places[slot].offset; }

  Matrix matrix(int64_t slot, const Block& tile) const {
    return {slots_[slot].first, tile.rows, tile.columns, pitch_};
  }

  void set_width(int64_t columns) {
    int64_t pitch = columns;
    if (!program_.products.empty()) {
      // A strip is also read down its columns, which must not all fall in one set of the cache.
      pitch = round_up(pitch, kLanes);
      if (pitch % 512 == 0) pitch += kLanes;
    }
    if (pitch == pitch_) return;
    pitch_ = pitch;
    // A tile that does not end with a vector is copied in and out, which is as bad as two passes.
    const auto time_for_a_row = [&](int64_t rows) {
      const int64_t count = rows * pitch, copies = count % kLanes == 0 ? 0 : 2;
      return static_cast<float>(passes_for(count) + copies + 1) / static_cast<float>(rows);
    };
    const int64_t band = tiling_.band_rows;
    const int64_t most =
        std::clamp(tiling_.tile_lanes / pitch / band * band, band, tiling_.tile_rows);
    tile_rows_ = most;
    // With 16 fewer bands, a tile would end at the same place in a vector.
    for (int64_t rows = most - band; rows > std::max<int64_t>(most - 16 * band, 0); rows -= band) {
      if (time_for_a_row(rows) < time_for_a_row(tile_rows_)) tile_rows_ = rows;
    }
  }

  // Call `visit(tile)` for the tiles of a strip in turn, for as long as that gives true.
  template <class Visit>
  bool for_tiles(const Block& strip, const Table<Transfer>& reads, Visit visit) {
    set_width(strip.columns);
    const int64_t rows = tile_rows_;
    Block tile = strip;
    for (; tile.row < strip.row + strip.rows; tile.row += rows) {
      tile.rows = std::min(rows, strip.row + strip.rows - tile.row);
      for (const Transfer& transfer : reads) read(transfer, tile, tile.row == strip.row);
      if (!visit(tile)) return false;
    }
    return true;
  }

  // The place of a tile in its array, if the steps can work on it there.
  float* in_place(const View& view, const Block& tile) const {
    const bool lies_together = view.is_plain() && view.columns.stride() == 1 &&
                               tile.columns == pitch_ &&
                               (tile.rows == 1 || view.rows.stride() == pitch_);
    return lies_together && tile.rows * pitch_ % kLanes == 0 ? view.address(tile) : nullptr;
  }

  // Whether all bands of `view` are alike, so that the first tile of a strip serves for the others.
  bool repeats_by_band(const View& view) const {
    const std::span<const Factor> digits = view.rows.factors;
    return digits.size() == 2 && digits[0].stride == 0 && digits[1].size == tiling_.band_rows;
  }

  void read(const Transfer& transfer, const Block& tile, bool is_first) {
    const auto& [slot, extent, view] = transfer;
    float* to = own(slot);
    if (extent == Extent::kRow) {
      view.read({tile.matrix, 0, 1, tile.row, tile.rows}, to, 0);
    } else if (extent == Extent::kScalar) {
      if (!is_first) return;
      view.read({tile.matrix, 0, 1, 0, 1}, to, 0);
      fill(to, kBatchLanes, as<uint32_t>(*to));
    } else if (extent == Extent::kColumn) {
      if (!is_first) return;
      view.read({tile.matrix, 0, 1, tile.column, tile.columns}, to, 0);
      for (int64_t done = pitch_; tile.rows > 1 && done < pitch_ + kBatchLanes; done *= 2) {
        std::memcpy(to + done, to, sizeof(float) * std::min(done, pitch_ + kBatchLanes - done));
      }
    } else if (is_first || !repeats_by_band(view)) {
      float* found = in_place(view, tile);
      slots_[slot].first = found ? found : to;
      if (!found) view.read(tile, to, pitch_);
    }
  }

  // For each of some columns of a strip, find whether the mask is set in any row.
  void find_used(const Block& block) {
    for_tiles(block, program_.mask_reads, [&](const Block& tile) {
      Plan stage(program_.mask_stage.data());
      run_stage(stage, tile, kNoWitness);
      reduce_columns(Combiner::kOr, matrix(program_.mask_slot, tile), is_used_,
                     tile.row > block.row);
      return true;
    });
  }

  bool is_used(int64_t column) const { return as<uint32_t>(is_used_[column]) != 0; }

  // Whether the mask uses a strip's first and last columns, as one made of a mild bias does.
  bool uses_both_ends(const Block& strip) {
    Block end = strip;
    end.columns = std::min<int64_t>(kLanes, strip.columns);
    end.column = strip.columns - end.columns;
    find_used(end);
    if (!is_used(end.columns - 1)) return false;
    end.column = 0;
    find_used(end);
    return is_used(0);
  }

  // Run a strip on only the columns that its mask uses and one more, the witness. That shows what
  // all others would have added. If that is not zero, or if no column is spared, this gives false.
  bool run_masked(const Block& strip, const Block& piece, float largest_by_column) {
    const float bound = products_.bound_on_scores(strip, largest_by_column);
    if (!std::isfinite(bound)) return false;
    if (program_.bound_slot >= 0) fill(own(program_.bound_slot), kBatchLanes, as<uint32_t>(bound));
    if (uses_both_ends(strip)) return false;
    find_used(strip);
    int64_t first = 0, end = strip.columns;
    while (first < end && !is_used(first)) ++first;
    while (end > first && !is_used(end - 1)) --end;
    if (first == end || end - first == strip.columns) return false;

    const int64_t witness = end < strip.columns ? end : first - 1;
    Block used = strip;
    used.column = std::min(first, witness) / kPanelColumns * kPanelColumns;
    used.columns = std::min(round_up(end + 1, kLanes), strip.columns) - used.column;
    return used.columns < strip.columns && run_strip(used, piece, witness - used.column);
  }

  bool run_strip(const Block& strip, const Block& piece, int64_t witness) {
    const bool is_sound = for_tiles(strip, program_.reads, [&](const Block& tile) {
      if (tile.row == strip.row) products_.make(strip, pitch_);
      for (const int64_t slot : program_.strip_slots) {
        slots_[slot].first = own(slot) + (tile.row - strip.row) * pitch_;
      }
      return run_tile(tile, tile.row == piece.row, witness);
    });
    if (is_sound) products_.mix(strip, pitch_);
    return is_sound;
  }

  bool run_tile(const Block& tile, bool is_first, int64_t witness) {
    for (const auto& [slot, extent, view] : program_.writes) {
      float* found = extent == Extent::kElement ? in_place(view, tile) : nullptr;
      slots_[slot].first = found ? found : own(slot);
    }
    Plan stages = program_.stages;
    for (int64_t left = stages.number(); left > 0; --left) {
      if (!run_stage(stages, tile, witness)) return false;
    }
    for (const auto& [slot, extent, view] : program_.writes) {
      if (extent == Extent::kRow) {
        view.write({tile.matrix, 0, 1, tile.row, tile.rows}, own(slot), 0);
      } else if (slots_[slot].first == own(slot)) {
        view.write(tile, own(slot), pitch_);
      }
    }
    for (const auto& [slot, extent, offset, total] : program_.accumulations) {
      if (extent == Extent::kBand) {
        const int64_t band = tiling_.band_rows;
        reduce_bands(total.combiner, matrix(slot, tile), band, scratch_ + offset);
        total.view.write({0, tile.row / band, tile.rows / band, 0, tile.columns}, scratch_ + offset,
                         tile.columns);
      } else if (extent == Extent::kColumn) {
        reduce_columns(total.combiner, matrix(slot, tile), scratch_ + offset, !is_first);
      } else {
        accumulate_all(total.combiner, matrix(slot, tile), scratch_ + offset, !is_first);
      }
    }
    return true;
  }

  bool run_stage(Plan& stage, const Block& tile, int64_t witness) {
    run_steps(stage.list<int64_t>(), slots_, tile.rows, pitch_);
    for (const auto& [from, to] : stage.list<Spread>()) spread(from, to, tile);
    run_steps(stage.list<int64_t>(), slots_, tile.rows * pitch_, pitch_);
    for (const int64_t slot : stage.list<int64_t>()) {
      for (int64_t row = 0; witness != kNoWitness && row < tile.rows; ++row) {
        if (slots_[slot].first[row * pitch_ + witness] != 0) return false;
      }
    }
    for (const auto& [combiner, from, to] : stage.list<RowReduction>()) {
      reduce_rows(combiner, matrix(from, tile), slots_[to].first);
    }
    return true;
  }

  // A row may run over into the next, which is written after it.
  void spread(int64_t from, int64_t to, const Block& tile) {
    const float* values = slots_[from].first;
    float* copies = own(to);
    slots_[to].indexing = tile.rows == 1 ? Indexing::kUniform : Indexing::kPosition;
    if (tile.rows == 1) return fill(copies, kBatchLanes, as<uint32_t>(*values));
    for (int64_t row = 0, rows = tile.rows, pitch = pitch_; row < rows; ++row) {
      fill(copies + row * pitch, pitch, as<uint32_t>(values[row]));
    }
  }

  // The vector at `sum` has the result so far in its first lane, and room for that of each row.
  void accumulate_all(Combiner combiner, Matrix tile, float* sum, bool accumulates) const {
    if (tile.pitch == tile.columns) tile = {tile.first, 1, tile.rows * tile.columns, 0};
    const int64_t kept = accumulates ? 1 : 0;
    reduce_rows(combiner, tile, sum + kept);
    reduce_rows(combiner, {sum, 1, kept + tile.rows, 0}, sum);
  }

  void contribute(const Accumulation& accumulation, const Block& piece) const {
    if (accumulation.extent == Extent::kBand) return;  // which each tile has written
    const Total& total = accumulation.total;
    // The total has a result for each matrix, or one for all.
    const bool is_for_all = total.view.matrices.size() == 1;
    const int64_t matrix = is_for_all ? 0 : piece.matrix;
    const int64_t down =
        (piece.matrix - matrix) * tiling_.pieces_down() + piece.row / tiling_.piece_rows;
    const float* part = scratch_ + accumulation.offset;
    if (accumulation.extent == Extent::kColumn) {
      total.contribute(down, {matrix, 0, 1, piece.column, piece.columns}, part, 0);
    } else {
      const int64_t across = piece.column / tiling_.piece_columns;
      total.contribute(down * tiling_.pieces_across() + across, {matrix, 0, 1, 0, 1}, part, 0);
    }
  }

  const Program& program_;
  const Tiling& tiling_;
  Slot* slots_;
  float* scratch_;
  // For each column of a strip, whether the mask is set in any row.
  float* is_used_;
  StripProducts products_;
  // The lanes from one row of a tile to the next, and the rows of a whole tile.
  int64_t pitch_ = 0, tile_rows_ = 0;
};

void tiles(Call& call) {
  const Program program(call.plan(), call);
  const Tiling& tiling = program.tiling;
  const int64_t pieces = tiling.pieces(), run = tiling.pieces_per_task;
  call.parallel(divide_up(pieces, run), program.scratch_bytes(), [&](int64_t index, Arena arena) {
    Task task(program, arena);
    for (int64_t piece = index * run; piece < std::min(pieces, (index + 1) * run); ++piece) {
      task.run(tiling.piece(piece));
    }
  });
  for (const Accumulation& accumulation : program.accumulations) accumulation.total.finish(call);
  for (const StripProduct& product : program.products) product.by_column.finish(call);
}

}  // namespace
}  // namespace plax

PLAX_KERNEL(tiles)
