#include "product_blocking.h"

#include <algorithm>
#include <limits>

#include "multiply.h"

namespace plax {
namespace {

// A processor with AVX-512 has at least 1 MiB of second cache, and others may have half of that.
constexpr int64_t kBlockElements = (kLanes == 16 ? 96 : 48) * 1024;
// The sums are read and written for each block, so one is this deep, unless it is narrow or alone.
constexpr int64_t kBlockDepth = 384, kLoneBlockDepth = 512, kMaxBlockSide = 1024;
// Too few rows do not repay packing the right operand, so shallow blocks of it are read in place.
// A narrower panel than AVX-512's would fall in too few sets of the cache for that.
constexpr int64_t kMaxSkimmingRows = kLanes == 16 ? 64 : 0, kSkimmedDepth = 128,
                  kSkimmedColumns = 512;
// What the first cache keeps of a matrix, with room for the others.
constexpr int64_t kNearElements = 6 * 1024;
// The most that a thread keeps of the packed left operand, or of sums that are not yet written.
constexpr int64_t kMaxKept = 256 * 1024;
// The multiplications that are worth waking a thread for.
constexpr double kMinTaskWork = kLanes << 14;
constexpr int64_t kTasksPerThread = 8;
// The share of the time that may go on having more tasks than the threads need.
constexpr double kMaxOverhead = 0.01;

// Whether `multiply` could read a right operand where it lies.
bool has_whole_vectors(const View& right) {
  return right.is_plain() && right.columns.stride() == 1 && right.columns.size() % kLanes == 0;
}

}  // namespace

Blocking::Blocking(const Product& product, int64_t threads) : product_(product) {
  choose_blocks();
  choose_packing();
  choose_tasks(threads);
}

Patch Blocking::patch(int64_t task) const {
  const int64_t in_band = row_pieces_ / bands_, row = task % in_band;
  const int64_t column = (task /= in_band) % column_pieces_;
  const int64_t band = (task /= column_pieces_) % bands_;
  return {Range{0, product_.layers()}.piece(task / bands_, layer_pieces_, 1),
          Range{0, product_.rows}.piece(band * in_band + row, row_pieces_, row_unit_),
          Range{0, product_.columns}.piece(column, column_pieces_, kPanelColumns)};
}

void Blocking::choose_blocks() {
  const int64_t depth = longest_piece(product_.depth, product_.parts, Product::kTermsUnit);
  const int64_t width = round_up(product_.columns, kPanelColumns);
  const int64_t most = std::clamp(kBlockElements / width, kBlockDepth, kMaxBlockSide);
  skims = product_.rows <= kMaxSkimmingRows && has_whole_vectors(product_.right) &&
          width > kPanelColumns;
  const int64_t blocks = skims                      ? divide_up(depth, kSkimmedDepth)
                         : depth <= kLoneBlockDepth ? 1
                                                    : divide_up(depth, most);
  block_depth = longest_piece(depth, blocks, Product::kTermsUnit);
  is_one_block_deep_ = blocks == 1;
  const int64_t columns = kBlockElements / block_depth / kPanelColumns * kPanelColumns;
  max_block_columns_ = std::clamp(columns, kPanelColumns, skims ? kSkimmedColumns : kMaxBlockSide);
}

void Blocking::choose_packing() {
  const auto& [left, right, result, matrices, rows, columns, depth, parts] = product_;
  // A tile steps from term to term, which is fast if they are close, or all in the first cache.
  const auto has_terms_close = [&](int64_t stride, int64_t most) {
    return stride > 0 && (stride <= most || stride * block_depth <= kNearElements);
  };
  // With one vector of columns, packing the left operand would take as long as multiplying it.
  const int64_t left_stride = columns <= kLanes ? 256 : kLanes;
  packs_left = !left.is_plain() || !has_terms_close(left.columns.stride(), left_stride);
  packs_right =
      !skims && !(has_whole_vectors(right) && has_terms_close(right.rows.stride(), kPanelColumns));
  packs_sums = !result.is_plain() || result.columns.stride() != 1;
  keeps_sums = packs_sums && !is_one_block_deep_;

  // The processor itself foresees the reads of matrices that are smaller than a few pages.
  const auto is_far = [&](int64_t elements) {
    return elements >= 2048 && elements * product_.matrices > kBlockElements;
  };
  fetches_left = packs_left && is_far(rows * depth);
  fetches_right = (packs_right || skims) && is_far(depth * columns);
  row_unit_ = packs_left ? kLanes : kPanelRows;
}

void Blocking::cut(int64_t row_pieces, int64_t column_pieces) {
  row_pieces_ = std::min(row_pieces, divide_up(product_.rows, row_unit_));
  column_pieces_ = std::min(column_pieces, divide_up(product_.columns, kPanelColumns));
  patch_rows = longest_piece(product_.rows, row_pieces_, row_unit_);
  patch_columns = longest_piece(product_.columns, column_pieces_, kPanelColumns);
  const int64_t blocks = divide_up(patch_columns, max_block_columns_);
  block_columns = longest_piece(patch_columns, blocks, kPanelColumns);
  keeps_left = packs_left && blocks > 1;
}

// More tasks even out the threads' times, but each packs its operands for itself.
void Blocking::choose_tasks(int64_t threads) {
  const int64_t rows = product_.rows, columns = product_.columns;
  // Writing a sum takes as long as adding some terms to it.
  const double work =
      1.0 * product_.matrices * rows * round_up(columns, kLanes) * (product_.depth + 16);
  const int64_t most = threads > 1 ? kTasksPerThread * threads : 1;
  const auto wanted = static_cast<int64_t>(std::clamp<double>(work / kMinTaskWork, 1, most));
  layer_pieces_ = std::min(product_.layers(), wanted);

  // First the cuts that cost nothing, and those that bound the scratch.
  cut(1, packs_left && !keeps_sums ? 1
                                   : divide_up(columns, (packs_left ? 2 : 1) * max_block_columns_));
  const int64_t kept = std::max(keeps_left ? block_depth : 1, keeps_sums ? patch_columns : 1);
  cut(divide_up(rows * kept, kMaxKept), column_pieces_);

  while (tasks() < wanted) {
    // The share of its time that halving a task would add. One block stays packed for the next
    // task.
    constexpr double kNever = std::numeric_limits<double>::infinity();
    const bool stays = is_one_block_deep_ && patch_columns == block_columns && tasks() >= threads;
    const double by_rows = patch_rows == row_unit_
                               ? kNever
                               : (skims || (packs_right && !stays) ? 8 : 0.5) / patch_rows;
    const double by_columns =
        patch_columns == kPanelColumns ? kNever : (packs_left ? 10.0 : 4.0) / patch_columns;
    const bool is_even = tasks() % threads == 0 || tasks() > 4 * threads;
    if (std::min(by_rows, by_columns) >= (is_even ? kMaxOverhead : kNever)) break;
    const auto more = [&](int64_t pieces) { return is_even ? 2 * pieces : pieces + 1; };
    by_rows <= by_columns ? cut(more(row_pieces_), column_pieces_)
                          : cut(row_pieces_, more(column_pieces_));
  }
  // Other kernels share out rows too, so a band for each thread finds them in its own cache.
  bands_ = layer_pieces_ == 1 && row_pieces_ % threads == 0 && rows >= columns ? threads : 1;
}

}  // namespace plax
