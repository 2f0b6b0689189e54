// A product of any operands, after Goto and van de Geijn's "Anatomy of High-Performance Matrix
// Multiplication".
//
// A block of the right operand is packed into panels, and stays in the second cache while all rows
// of the left one pass by, a strip at a time. The left one is read where it lies, if it can be.
// What will be packed next is fetched meanwhile.
#include "multiply.h"
#include "prefetch.h"
#include "product_blocking.h"

namespace plax {
namespace {

// The memory of a block, if it lies in long runs. Of irregular axes it is only a guess.
Region region_of(const View& view, const Block& block) {
  const int64_t size = bytes_of(view.element);
  const uintptr_t first = address_of(view.array) + view.offset(block) * size;
  const auto along = [&](const Axis& inner, int64_t length, const Axis& outer, int64_t runs) {
    const int64_t run = std::min(length, inner.factors.back().size);
    return Region{first, runs, run * size, outer.stride() * size};
  };
  if (view.columns.stride() == 1) return along(view.columns, block.columns, view.rows, block.rows);
  if (view.rows.stride() == 1) return along(view.rows, block.rows, view.columns, block.columns);
  return {};
}

// Copy contiguous rows to whole panels, a few at a time so that both sides are passed in runs.
template <class Read>
void pack_rows(const typename Read::Stored* from, int64_t pitch, int64_t rows, int64_t columns,
               float* to) {
  constexpr int64_t kAbreast = 8;
  for (int64_t top = 0; top < rows; top += kAbreast) {
    for (int64_t column = 0; column < columns; column += kPanelColumns) {
      for (int64_t row = top; row < std::min(top + kAbreast, rows); ++row) {
        float* packed = to + column * rows + row * kPanelColumns;
  PLAX_UNROLL for (int lane = 0; lane < kPanelColumns; lane += kLanes) {
          store(packed + lane, Read::whole(from + row * pitch + column + lane));
        }
      }
    }
  }
}

// Copy a block to panels of `kPanelColumns`. Each row of the last is padded to whole vectors.
void pack_panels(const View& view, const Block& block, float* to) {
  int64_t done = 0;
  if (view.columns.is_regular() && view.columns.stride() == 1 && view.rows.is_regular()) {
    done = block.columns / kPanelColumns * kPanelColumns;
    with_reader(view.element, [&]<class Read>(Read) {
      const auto* array = static_cast<const typename Read::Stored*>(view.array);
      pack_rows<Read>(array + view.offset(block), view.rows.stride(), block.rows, done, to);
    });
  }
  for (; done < block.columns; done += kPanelColumns) {
    const int64_t width = std::min(kPanelColumns, block.columns - done);
    const Block panel{block.matrix, block.row, block.rows, block.column + done, width};
    read_padded(view, panel, to + done * block.rows, kPanelColumns);
  }
}

// As `multiply`, but a strip at a time, so that the rows of `left` and `sums` are passed in order.
void multiply_strips(int64_t rows, int64_t columns, int64_t depth, Left left, Right right,
                     Sums sums, Prefetcher* prefetcher) {
  for (; columns > kPanelColumns && rows >= kPanelRows + kMinTileRows; rows -= kPanelRows) {
    // The processor foresees the rest of the next strip's rows, once they have begun.
    for (int row = kPanelRows; row < 2 * kPanelRows; ++row) {
      fetch(address_of(left.first) + row * left.row_stride * sizeof(float));
      fetch(address_of(sums.first) + row * sums.pitch * sizeof(float));
    }
    multiply(kPanelRows, columns, depth, left, right, sums, prefetcher);
    left.first += kPanelRows * left.row_stride, sums.first += kPanelRows * sums.pitch;
  }
  multiply(rows, columns, depth, left, right, sums, prefetcher);
}

// The product of one block of the right operand with all rows of a patch.
struct Step {
  Patch patch;
  int64_t layer;
  Range terms, columns;

  bool exists() const { return layer < patch.layers.end(); }
  Range group(int64_t top) const { return patch.rows.from(top, kGroupRows); }
  bool has_block_of(const Step& other) const {
    return layer == other.layer && terms == other.terms && columns == other.columns;
  }
};

// The floats of a thread's three buffers.
struct Scratch {
  explicit Scratch(const Blocking& blocking)
      : left_pitch(odd_lines(blocking.block_depth)),
        sums_pitch(odd_lines(blocking.keeps_sums ? blocking.patch_columns : blocking.block_columns)) {
    if (blocking.packs_right) right = blocking.block_depth * blocking.block_columns;
    if (blocking.packs_left) left = left_pitch * (blocking.keeps_left ? blocking.patch_rows : kGroupRows);
    if (blocking.packs_sums) sums = sums_pitch * (blocking.keeps_sums ? blocking.patch_rows : kGroupRows);
  }

  int64_t bytes() const { return Arena::bytes(right) + Arena::bytes(left) + Arena::bytes(sums); }

  int64_t left_pitch, sums_pitch, right = 0, left = 0, sums = 0;
};

// One thread's part in a product.
class Worker {
 public:
  Worker(const Product& product, const Blocking& blocking, const Scratch& scratch, Arena arena)
      : product_(product),
        blocking_(blocking),
        scratch_(scratch),
        right_(arena.take(scratch.right)),
        left_(arena.take(scratch.left)),
        sums_(arena.take(scratch.sums)) {}

  void run(int64_t task) {
    const bool fetches = blocking_.fetches_left || blocking_.fetches_right;
    for (Step step = first_of(task); step.exists();) {
      const Step next = after(step);
      // This thread most likely gets the next task too.
      const bool looks_on = fetches && !next.exists() && task + 1 < blocking_.tasks();
      take(step, looks_on ? first_of(task + 1) : next);
      step = next;
    }
  }

 private:
  Step step_at(const Patch& patch, int64_t layer, int64_t term, int64_t column) const {
    return {patch, layer, product_.terms_of(layer).from(term, blocking_.block_depth),
            patch.columns.from(column, blocking_.block_columns)};
  }

  Step first_in(const Patch& patch, int64_t layer) const {
    return step_at(patch, layer, product_.terms_of(layer).first, patch.columns.first);
  }

  Step first_of(int64_t task) const {
    const Patch patch = blocking_.patch(task);
    return first_in(patch, patch.layers.first);
  }

  Step after(const Step& step) const {
    const auto& [patch, layer, terms, columns] = step;
    if (columns.end() < patch.columns.end()) return step_at(patch, layer, terms.first, columns.end());
    if (terms.end() == product_.terms_of(layer).end()) return first_in(patch, layer + 1);
    return step_at(patch, layer, terms.end(), patch.columns.first);
  }

  Block left_block(const Step& step, Range rows) const {
    return block_of(product_.matrix_of(step.layer), rows, step.terms);
  }

  Block right_block(const Step& step) const {
    return block_of(product_.matrix_of(step.layer), step.terms, step.columns);
  }

  // Whether an earlier step has packed the left operand for this one.
  bool has_left(const Step& step) const { return step.columns.first > step.patch.columns.first; }

  Right right_of(const Step& step) {
    const View& right = product_.right;
    if (!blocking_.packs_right) return {right.address(right_block(step)), right.rows.stride()};
    if (!step.has_block_of(packed_)) pack_panels(right, right_block(packed_ = step), right_);
    return {right_, kPanelColumns, kPanelColumns * step.terms.count};
  }

  Left left_of(const Step& step, Range rows) const {
    const View& left = product_.left;
    const Block block = left_block(step, rows);
    if (!blocking_.packs_left) return {left.address(block), left.rows.stride(), left.columns.stride()};
    const int64_t row = blocking_.keeps_left ? rows.first - step.patch.rows.first : 0;
    float* packed = left_ + row * scratch_.left_pitch;
    if (!has_left(step)) left.read(block, packed, scratch_.left_pitch);
    return {packed, scratch_.left_pitch, 1};
  }

  Sums sums_of(const Step& step, const Block& block, bool accumulates) const {
    const View& result = product_.result;
    if (!blocking_.packs_sums) return {result.address(block), result.rows.stride(), accumulates};
    if (!blocking_.keeps_sums) return {sums_, scratch_.sums_pitch, accumulates};
    const int64_t row = block.row - step.patch.rows.first, column = block.column - step.patch.columns.first;
    return {sums_ + row * scratch_.sums_pitch + column, scratch_.sums_pitch, accumulates};
  }

  // What is packed of the left operand after these `rows`.
  Region left_ahead(const Step& step, const Step& next, Range rows) const {
    const bool is_last = rows.end() == step.patch.rows.end();
    const Step& then = is_last ? next : step;
    if (!blocking_.fetches_left || !then.exists() || has_left(then)) return {};
    return region_of(product_.left, left_block(then, then.group(is_last ? then.patch.rows.first : rows.end())));
  }

  // The part of the next block to fetch beside these `rows`. It would crowd out this one if early.
  Region right_ahead(const Step& step, const Step& next, Range rows) const {
    const int64_t late = std::min(step.patch.rows.count, 4 * kGroupRows), from = step.patch.rows.end() - late;
    if (!blocking_.fetches_right || rows.end() <= from || !next.exists() || next.has_block_of(step)) return {};
    const Region all = region_of(product_.right, right_block(next));
    return all.part(all.runs * std::max<int64_t>(rows.first - from, 0) / late, all.runs * (rows.end() - from) / late);
  }

  void take(const Step& step, const Step& next) {
    const Range all = product_.terms_of(step.layer);
    const Right right = right_of(step);
    const auto multiply_group = blocking_.skims ? multiply : multiply_strips;
    for (int64_t top = step.patch.rows.first; top < step.patch.rows.end(); top += kGroupRows) {
      const Range rows = step.group(top);
      const Block block = block_of(step.layer, rows, step.columns);
      const Sums sums = sums_of(step, block, step.terms.first > all.first);
      Prefetcher prefetcher(left_ahead(step, next, rows), right_ahead(step, next, rows));
      multiply_group(rows.count, step.columns.count, step.terms.count, left_of(step, rows), right,
                      sums, prefetcher.is_done() ? nullptr : &prefetcher);
      if (blocking_.packs_sums && step.terms.end() == all.end()) {
        product_.result.write(block, sums.first, sums.pitch);
      }
    }
  }

  const Product& product_;
  const Blocking& blocking_;
  const Scratch& scratch_;
  float *const right_, *const left_, *const sums_;
  // The step whose block `right_` holds.
  Step packed_{};
};

}  // namespace

void multiply_blocks(Call& call, const Product& product) {
  const Blocking blocking(product, call.threads());
  const Scratch scratch(blocking);
  call.share(blocking.tasks(), scratch.bytes(), [&](Tasks& tasks, Arena arena) {
    Worker worker(product, blocking, scratch, arena);
    for (int64_t task; tasks.take(task);) worker.run(task);
  });
}

}  // namespace plax
