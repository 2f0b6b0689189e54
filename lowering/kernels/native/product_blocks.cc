// A product of any operands, after Goto and van de Geijn's "Anatomy of High-Performance Matrix
// Multiplication".
//
// A block of the right operand is packed into panels, and stays in the second cache while all rows
// of the left one pass by, a strip at a time. The left one is read where it lies, if it can be.
// What the next strip and the next block need is fetched meanwhile.
#include "multiply.h"
#include "prefetch.h"
#include "product.h"

namespace plax {
namespace {

// A processor with AVX-512 has at least 1 MiB of second cache, and others may have half of that.
constexpr int64_t kBlockElements = (kLanes == 16 ? 96 : 48) * 1024, kMaxBlockDepth = 384;
// The rows of the left operand that are packed, and those of the result that are written, together.
constexpr int64_t kGroupRows = 48;
// The most that a thread keeps of the packed left operand, or of sums that are not yet written.
constexpr int64_t kMaxKept = 256 * 1024;
// The multiplications that are worth waking a thread for.
constexpr int64_t kMinTaskWork = kLanes << 14;

// The memory of a block, or of its first rows, if it lies in long runs.
Region region_of(const View& view, const Block& block) {
  const int64_t size = view.element == Element::kWord ? 4 : 2;
  const uintptr_t first = address_of(view.array) + view.offset(block) * size;
  const auto along = [&](const Axis& inner, int64_t length, const Axis& outer, int64_t runs) {
    if (outer.stride() == length) return Region{first, runs, length * size, length * size};
    return Region{first, runs, std::min(length, inner.factors.back().size) * size,
                  outer.stride() * size};
  };
  if (view.columns.stride() == 1) return along(view.columns, block.columns, view.rows, block.rows);
  if (view.rows.stride() == 1) return along(view.rows, block.rows, view.columns, block.columns);
  return {};
}

// Copy a block to panels of `kPanelColumns`, each row of which is padded to whole vectors.
void pack_panels(const View& view, const Block& block, float* to) {
  const int64_t panel_stride = block.rows * kPanelColumns;
  int64_t done = 0;
  if (view.columns.is_regular() && view.columns.stride() == 1 && view.rows.is_regular()) {
    done = block.columns / kPanelColumns * kPanelColumns;
    with_reader(view.element, [&]<class Read>(Read) {
      const auto* first =
          static_cast<const typename Read::Stored*>(view.array) + view.offset(block);
      const int64_t pitch = view.rows.stride(), rows = block.rows, columns = done;
      // A few rows at a time, so that both sides are passed through in runs.
      for (int64_t top = 0; top < rows; top += 8) {
        for (int64_t column = 0; column < columns; column += kPanelColumns) {
          for (int64_t row = top; row < std::min(top + 8, rows); ++row) {
    PLAX_UNROLL for (int lane = 0; lane < kPanelColumns; lane += kLanes) {
              store(to + column * rows + row * kPanelColumns + lane,
                    Read::whole(first + row * pitch + column + lane));
            }
          }
        }
      }
    });
  }
  for (to += done * block.rows; done < block.columns; done += kPanelColumns, to += panel_stride) {
    const int64_t width = std::min(kPanelColumns, block.columns - done);
    for (int64_t row = 0; width % kLanes != 0 && row < block.rows; ++row) {
      store(to + row * kPanelColumns + width / kLanes * kLanes, Floats{});
    }
    view.read({block.matrix, block.row, block.rows, block.column + done, width}, to, kPanelColumns);
  }
}

// As `multiply`, but a strip of rows at a time, so that those of `left` and `sums` are passed in order.
void multiply_strips(int64_t rows, int64_t columns, int64_t depth, Left left, Right right, Sums sums,
                     Prefetcher& prefetcher) {
  while (rows > 0) {
    const int64_t height = columns <= kPanelColumns || rows < kPanelRows + 4 ? rows : kPanelRows;
    const Left next_left{left.first + height * left.row_stride, left.row_stride, left.depth_stride};
    const Sums next_sums{sums.first + height * sums.pitch, sums.pitch, sums.accumulates};
    // The processor foresees the rest of a row, once it has begun.
    for (int row = 0; row < kPanelRows; ++row) {
      fetch(address_of(next_left.first) + row * left.row_stride * sizeof(float));
      fetch(address_of(next_sums.first) + row * sums.pitch * sizeof(float));
    }
    multiply(height, columns, depth, left, right, sums, prefetcher.is_done() ? nullptr : &prefetcher);
    rows -= height, left = next_left, sums = next_sums;
  }
}

// A rectangle of the result, in some layers.
struct Task {
  Range layers, rows, columns;
};

// One block of the right operand, and the rows that it is multiplied by.
struct Step {
  int64_t layer;
  Range terms, columns;

  bool operator==(const Step&) const = default;
};

// How a product is cut into tasks and blocks. Only `block_depth` has a bearing on the result.
class Blocking {
 public:
  Blocking(const Product& product, int64_t threads) : product_(product) {
    const View &left = product.left, &right = product.right, &result = product.result;
    const int64_t depth = longest_piece(product.depth, product.parts, Product::kTermsUnit);
    const int64_t most = product.columns <= 2 * kPanelColumns ? 2 * kMaxBlockDepth : kMaxBlockDepth;
    const int64_t depth_blocks = depth <= most * 4 / 3 ? 1 : divide_up(depth, most);
    block_depth = longest_piece(depth, depth_blocks, Product::kTermsUnit);
    is_one_block_deep = depth_blocks == 1;
    max_block_columns = std::max<int64_t>(kBlockElements / block_depth / kPanelColumns, 1) * kPanelColumns;
    if (!is_one_block_deep || product.rows > kGroupRows) max_block_columns = std::min<int64_t>(max_block_columns, 1024);

    const auto fits_first_cache = [](int64_t runs, int64_t pitch) { return runs * pitch <= 6 * 1024; };
    const bool is_read_once = product.columns <= kLanes;
    packs_left = !left.is_plain() || (left.columns.stride() != 1 && !fits_first_cache(depth, left.columns.stride()) && !(is_read_once && product.rows <= 256));
    packs_right = !right.is_plain() || right.columns.stride() != 1 || product.columns % kLanes != 0 ||
                  !(fits_first_cache(depth, right.rows.stride()) || right.rows.stride() <= kPanelColumns);
    writes_directly = result.is_plain() && result.columns.stride() == 1;
    // The processor foresees the reads of matrices that are smaller than a few pages.
    const auto is_far = [&](int64_t elements) { return elements >= 2048 && elements * product.matrices >= 1 << 17; };
    fetches_left = packs_left && is_far(product.rows * product.depth);
    fetches_right = packs_right && is_far(product.depth * product.columns);
    prefetches = fetches_left || fetches_right;
    row_unit_ = packs_left ? kLanes : kPanelRows;
    cut(threads);
  }

  int64_t tasks() const { return layer_pieces_ * column_pieces_ * row_pieces_; }

  // Tasks that follow each other share their columns, within a band of rows.
  Task task(int64_t index) const {
    const int64_t in_band = row_pieces_ / bands_, row = index % in_band;
    const int64_t column = (index /= in_band) % column_pieces_;
    const int64_t band = (index /= column_pieces_) % bands_;
    return {Range{0, product_.layers()}.piece(index / bands_, layer_pieces_, 1),
            Range{0, product_.rows}.piece(band * in_band + row, row_pieces_, row_unit_),
            Range{0, product_.columns}.piece(column, column_pieces_, kPanelColumns)};
  }

  int64_t task_rows() const { return longest_piece(product_.rows, row_pieces_, row_unit_); }
  int64_t task_columns() const { return longest_piece(product_.columns, column_pieces_, kPanelColumns); }
  int64_t block_columns() const {
    return longest_piece(task_columns(), divide_up(task_columns(), max_block_columns), kPanelColumns);
  }
  bool keeps_left() const { return packs_left && task_columns() > max_block_columns; }
  bool keeps_sums() const { return !writes_directly && !is_one_block_deep; }

  int64_t block_depth, max_block_columns;
  bool is_one_block_deep, packs_left, packs_right, writes_directly;
  bool fetches_left, fetches_right, prefetches;

 private:
  // More tasks even out the threads' times, but each packs its operands for itself.
  void cut(int64_t threads) {
    const int64_t layers = product_.layers(), rows = product_.rows, columns = product_.columns;
    const int64_t row_units = divide_up(rows, row_unit_), panels = divide_up(columns, kPanelColumns);
    const double work = 1.0 * product_.matrices * rows * round_up(columns, kLanes) * (product_.depth + 16);
    const auto wanted = static_cast<int64_t>(std::clamp<double>(work / kMinTaskWork, 1, threads > 1 ? 8 * threads : 1));
    layer_pieces_ = std::min(layers, wanted);
    if (!packs_left) column_pieces_ = divide_up(columns, max_block_columns);
    if (keeps_sums()) column_pieces_ = std::max(column_pieces_, divide_up(columns, 512));
    if (keeps_left()) row_pieces_ = divide_up(rows * block_depth, kMaxKept);
    if (keeps_sums()) row_pieces_ = std::max(row_pieces_, divide_up(rows * task_columns(), kMaxKept));

    while (tasks() < wanted) {
      // The share of the time that halving a task would add. One block of the right operand stays packed.
      const bool stays = is_one_block_deep && task_columns() <= max_block_columns && tasks() >= threads;
      const double by_rows = row_pieces_ == row_units ? 1e9 : stays || !packs_right ? 0.5 / task_rows() : 8.0 / task_rows();
      const double by_columns = column_pieces_ == panels ? 1e9 : (packs_left ? 10.0 : 4.0) / task_columns();
      const bool is_even = tasks() % threads == 0 || tasks() > 4 * threads;
      if (std::min(by_rows, by_columns) > (is_even ? 10 * 0.001 : 1e8)) break;
      // To the next multiple of the threads, or to twice as many.
      const auto grown = [&](int64_t pieces) { return is_even ? 2 * pieces : pieces + 1; };
      if (by_rows <= by_columns) {
        row_pieces_ = std::min(grown(row_pieces_), row_units);
      } else {
        column_pieces_ = std::min(grown(column_pieces_), panels);
      }
    }
    if (layers == 1 && row_pieces_ % threads == 0 && rows >= columns) bands_ = threads;
  }

  const Product& product_;
  int64_t row_unit_, layer_pieces_ = 1, row_pieces_ = 1, column_pieces_ = 1, bands_ = 1;
};

// One thread's part in a product.
class Worker {
 public:
  // The sizes of its three buffers.
  struct Scratch {
    int64_t left_pitch, sums_pitch, right, left, sums;

    explicit Scratch(const Blocking& blocking) {
      const int64_t rows = blocking.task_rows();
      // An odd number of cache lines, so that rows do not compete for a place in the cache.
      left_pitch = blocking.block_depth | 16;
      sums_pitch = (blocking.keeps_sums() ? blocking.task_columns() : blocking.block_columns()) | 16;
      right = blocking.packs_right ? blocking.block_depth * blocking.block_columns() : 0;
      left = blocking.packs_left ? left_pitch * (blocking.keeps_left() ? rows : kGroupRows) : 0;
      sums = blocking.writes_directly ? 0 : sums_pitch * (blocking.keeps_sums() ? rows : kGroupRows);
    }

    int64_t bytes() const { return Arena::bytes(right) + Arena::bytes(left) + Arena::bytes(sums); }
  };

  Worker(const Product& product, const Blocking& blocking, const Scratch& scratch, Arena arena)
      : product_(product),
        blocking_(blocking),
        scratch_(scratch),
        block_columns_(blocking.block_columns()),
        keeps_left_(blocking.keeps_left()),
        keeps_sums_(blocking.keeps_sums()),
        right_(arena.take(scratch.right)),
        left_(arena.take(scratch.left)),
        sums_(arena.take(scratch.sums)) {}

  void run(int64_t index) {
    const Task task = blocking_.task(index);
    for (Step step = first_step(task, task.layers.first); step.layer < task.layers.end();) {
      const Step next = after(task, step);
      if (next.layer < task.layers.end() || !blocking_.prefetches || index + 1 == blocking_.tasks()) {
        multiply_block(task, step, task, next);
      } else {
        const Task following = blocking_.task(index + 1);  // which this thread most likely gets
        multiply_block(task, step, following, first_step(following, following.layers.first));
      }
      step = next;
    }
  }

 private:
  Step first_step(const Task& task, int64_t layer) const {
    const Range terms = product_.terms_of(layer);
    return {layer, terms.from(terms.first, blocking_.block_depth),
            task.columns.from(task.columns.first, block_columns_)};
  }

  Step after(const Task& task, const Step& step) const {
    if (step.columns.end() < task.columns.end()) {
      return {step.layer, step.terms, task.columns.from(step.columns.end(), block_columns_)};
    }
    const Range terms = product_.terms_of(step.layer);
    if (step.terms.end() == terms.end()) return first_step(task, step.layer + 1);
    return {step.layer, terms.from(step.terms.end(), blocking_.block_depth),
            task.columns.from(task.columns.first, block_columns_)};
  }

  // Whether the rows of the left operand are already packed for this step.
  bool has_left(const Task& task, const Step& step) const {
    return keeps_left_ && step.columns.first > task.columns.first;
  }

  // What a step will pack of the left operand for the group of rows from `top` on.
  Region left_to_pack(const Task& task, const Step& step, int64_t top) const {
    if (!blocking_.fetches_left || has_left(task, step)) return {};
    const Range group = task.rows.from(top, kGroupRows);
    return region_of(product_.left, block_of(product_.matrix_of(step.layer), group, step.terms));
  }

  Right right_of(int64_t matrix, const Step& step) {
    const View& right = product_.right;
    const Block block = block_of(matrix, step.terms, step.columns);
    if (!blocking_.packs_right) return {right.address(block), right.rows.stride()};
    const int64_t offset = right.matrices.offset(matrix);
    if (offset != packed_offset_ || step.terms != packed_terms_ || step.columns != packed_columns_) {
      pack_panels(right, block, right_);
      packed_offset_ = offset, packed_terms_ = step.terms, packed_columns_ = step.columns;
    }
    return {right_, kPanelColumns, kPanelColumns * step.terms.count};
  }

  Left left_of(const Task& task, const Step& step, const Block& block) {
    const View& left = product_.left;
    if (!blocking_.packs_left) return {left.address(block), left.rows.stride(), left.columns.stride()};
    float* packed = left_ + (keeps_left_ ? (block.row - task.rows.first) * scratch_.left_pitch : 0);
    if (!has_left(task, step)) left.read(block, packed, scratch_.left_pitch);
    return {packed, scratch_.left_pitch, 1};
  }

  Sums sums_of(const Task& task, const Block& block, bool accumulates) const {
    const View& result = product_.result;
    if (blocking_.writes_directly) return {result.address(block), result.rows.stride(), accumulates};
    const int64_t offset = (block.row - task.rows.first) * scratch_.sums_pitch + block.column - task.columns.first;
    return {sums_ + (keeps_sums_ ? offset : 0), scratch_.sums_pitch, accumulates};
  }

  void multiply_block(const Task& task, const Step& step, const Task& next_task, const Step& next) {
    const int64_t matrix = product_.matrix_of(step.layer);
    const Range terms = product_.terms_of(step.layer);
    const Right right = right_of(matrix, step);
    const bool has_next = next.layer < next_task.layers.end();
    Region next_right;
    if (blocking_.fetches_right && has_next && next != step) {
      next_right = region_of(product_.right, block_of(product_.matrix_of(next.layer), next.terms, next.columns));
    }
    // The next block is fetched late, so that it does not crowd this one out of the cache.
    const int64_t late_rows = std::min(task.rows.count, 4 * kGroupRows);
    const auto runs_before = [&](int64_t row) {
      return next_right.runs == 0 ? 0 : next_right.runs * std::max<int64_t>(row + late_rows - task.rows.end(), 0) / late_rows;
    };

    for (int64_t top = task.rows.first; top < task.rows.end(); top += kGroupRows) {
      const Range group = task.rows.from(top, kGroupRows);
      const Block written = block_of(step.layer, group, step.columns);
      const Left left = left_of(task, step, block_of(matrix, group, step.terms));
      const Sums sums = sums_of(task, written, step.terms.first > terms.first);
      Region next_left;
      if (group.end() < task.rows.end()) {
        next_left = left_to_pack(task, step, group.end());
      } else if (has_next) {
        next_left = left_to_pack(next_task, next, next_task.rows.first);
      }
      Prefetcher prefetcher(next_left, next_right.part(runs_before(top), runs_before(group.end())));
      multiply_strips(group.count, step.columns.count, step.terms.count, left, right, sums, prefetcher);
      if (!blocking_.writes_directly && step.terms.end() == terms.end()) {
        product_.result.write(written, sums.first, sums.pitch);
      }
    }
  }

  const Product& product_;
  const Blocking& blocking_;
  const Scratch& scratch_;
  const int64_t block_columns_;
  const bool keeps_left_, keeps_sums_;
  float *const right_, *const left_, *const sums_;
  // What `right_` holds.
  int64_t packed_offset_ = 0;
  Range packed_terms_{}, packed_columns_{};
};

}  // namespace

void multiply_blocks(Call& call, const Product& product) {
  const Blocking blocking(product, call.threads());
  const Worker::Scratch scratch(blocking);
  call.share(blocking.tasks(), scratch.bytes(), [&](Tasks& tasks, Arena arena) {
    Worker worker(product, blocking, scratch, arena);
    for (int64_t index; tasks.take(index);) worker.run(index);
  });
}

}  // namespace plax
