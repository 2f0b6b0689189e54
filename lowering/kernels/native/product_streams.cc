// A few rows times a large matrix, as in decoding a token at a time.
//
// The time is that of reading the matrix. So it is read once, and widened in registers, while the
// few rows and their sums stay in the first cache. The rows or columns of it that are read abreast
// lie far apart: a processor foresees several streams, but not a zigzag within one page.
#include "prefetch.h"
#include "product.h"

namespace plax {
namespace {

// The elements of the matrix that are worth waking a thread for, with one row.
constexpr int64_t kMinTaskElements = 48 * 1024;
// A longer sum is taken in pieces, which bounds both the scratch and the error of rounding.
constexpr int64_t kMaxTerms = 2048;
// The sums to which one task adds scaled rows. As in `product.py`.
constexpr int64_t kMaxSums = 1 << 14;

// Tasks, each of which is some columns of some layers.
class Cuts {
 public:
  Cuts(const Product& product, int64_t threads, int64_t max_columns, int64_t unit)
      : product_(product), unit_(unit) {
    const int64_t work =
        product.matrices * product.depth * product.columns * (1 + product.rows / 4);
    const int64_t wanted = std::clamp<int64_t>(work / kMinTaskElements, 1, threads);
    layer_pieces_ = std::min(product.layers(), wanted == 1 ? 1 : 8 * wanted);
    column_pieces_ = divide_up(product.columns, max_columns / unit * unit);
    if (layer_pieces_ < 4 * wanted) {
      const int64_t step = layer_pieces_ % wanted == 0 ? 1 : wanted;
      column_pieces_ = std::min(round_up(column_pieces_, step), divide_up(product.columns, unit));
    }
  }

  int64_t tasks() const { return layer_pieces_ * column_pieces_; }
  int64_t longest() const { return longest_piece(product_.columns, column_pieces_, unit_); }

  Range layers(int64_t task) const {
    return Range{0, product_.layers()}.piece(task / column_pieces_, layer_pieces_, 1);
  }

  Range columns(int64_t task) const {
    return Range{0, product_.columns}.piece(task % column_pieces_, column_pieces_, unit_);
  }

 private:
  const Product& product_;
  int64_t unit_, layer_pieces_, column_pieces_;
};

// A piece of a product, with the few rows and the sums in scratch, padded to whole vectors.
struct Piece {
  int64_t rows, columns, depth;
  const float* few;
  int64_t few_pitch;
  const void* matrix;
  // Between the rows or the columns of the matrix, whichever are contiguous.
  int64_t matrix_pitch;
  float* sums;
  int64_t sums_pitch;
};

// Run `compute`, which sets the sums of a piece, on all pieces of a product.
void run_pieces(Call& call, const Product& product, const Cuts& cuts, int64_t matrix_pitch,
                void (*compute)(const Piece&)) {
  const int64_t rows = product.rows, size = bytes_of(product.right.element);
  const int64_t few_pitch = odd_lines(std::min(product.depth, kMaxTerms));
  const int64_t pitch = odd_lines(cuts.longest());
  const int64_t scratch = Arena::bytes(rows * few_pitch) + 2 * Arena::bytes(rows * pitch);
  call.parallel(cuts.tasks(), scratch, [&](int64_t task, Arena arena) {
    float *few = arena.take(rows * few_pitch), *totals = arena.take(rows * pitch);
    float* more = arena.take(rows * pitch);
    const Range layers = cuts.layers(task), columns = cuts.columns(task);
    for (int64_t layer = layers.first; layer < layers.end(); ++layer) {
      const int64_t matrix = product.matrix_of(layer);
      const Range all = product.terms_of(layer);
      for (int64_t term = all.first; term < all.end(); term += kMaxTerms) {
        const Range terms = all.from(term, kMaxTerms);
        read_padded(product.left, block_of(matrix, {0, rows}, terms), few, few_pitch);
        const int64_t offset = product.right.offset(block_of(matrix, terms, columns));
        const void* first = static_cast<const char*>(product.right.array) + offset * size;
        float* sums = term == all.first ? totals : more;
        compute(
            {rows, columns.count, terms.count, few, few_pitch, first, matrix_pitch, sums, pitch});
        for (int64_t i = 0; sums == more && i < rows * pitch; i += kLanes) {
          store(totals + i, load(totals + i) + load(more + i));
        }
      }
      product.result.write(block_of(layer, {0, rows}, columns), totals, pitch);
    }
  });
}

// How far ahead to fetch, in bytes, while reading runs of `length` elements that are `pitch` apart.
template <class Stored>
int64_t lookahead(int64_t length, int64_t pitch) {
  // Further ahead, the lines asked for by all streams together outnumber what a core can wait for.
  constexpr int64_t kElements = 192;
  return (pitch == length ? kElements : divide_up(kElements, length) * pitch) * sizeof(Stored);
}

// The part of the matrix that stays in registers while all the few rows pass by.
constexpr int kHeldRows = kRegisters / 4, kHeldVectors = 3;

// Add `kTerms` rows of the matrix, `spacing` apart from `term` on, to some vectors of the sums.
template <int kTerms, int kVectors, class Load>
PLAX_INLINE void add_held(const Piece& piece, int64_t term, int64_t spacing, int64_t column,
                          Load load_held) {
  Floats held[kTerms][kVectors];
  PLAX_UNROLL for (int k = 0; k < kTerms; ++k) load_held(k, held[k]);
  const float* few = piece.few + term;
  float* sums = piece.sums + column;
  _Pragma("GCC unroll 1") for (int64_t row = piece.rows; row > 0; --row) {
    Floats x[kVectors];
    // A narrow matrix has no other work to do while it waits for the sums, so they come last.
    constexpr bool kIsNarrow = kVectors < kHeldVectors;
    PLAX_UNROLL for (int v = 0; v < kVectors; ++v) x[v] = kIsNarrow ? Floats{} : load(sums + v * kLanes);
    PLAX_UNROLL for (int k = 0; k < kTerms; ++k) {
      const Floats factor = splat(few[k * spacing]);
      PLAX_UNROLL for (int v = 0; v < kVectors; ++v) x[v] = multiply_add(factor, held[k][v], x[v]);
    }
    PLAX_UNROLL for (int v = 0; v < kVectors; ++v) {
      store(sums + v * kLanes, kIsNarrow ? x[v] + load(sums + v * kLanes) : x[v]);
    }
    few = hidden(few + piece.few_pitch), sums += piece.sums_pitch;
  }
}

// The same, for all columns.
template <class Read, int kTerms>
PLAX_INLINE void add_rows(const Piece& piece, int64_t term, int64_t spacing, int64_t ahead) {
  using Stored = typename Read::Stored;
  const Stored* first = static_cast<const Stored*>(piece.matrix) + term * piece.matrix_pitch;
  const int64_t stride = spacing * piece.matrix_pitch;
  int64_t column = 0;
  const Stored* at = first;
  const auto whole = [&]<int kVectors>(int k, Floats (&held)[kVectors]) {
    at = hidden(k == 0 ? first + column : at + stride);
    PLAX_UNROLL for (int v = 0; v < kVectors; ++v) {
      if (v * kLanes * sizeof(Stored) % kLineBytes == 0) fetch<Cache::kFirst>(address_of(at + v * kLanes) + ahead);
      held[v] = Read::whole(at + v * kLanes);
    }
  };
  for (; column + kHeldVectors * kLanes <= piece.columns; column += kHeldVectors * kLanes) {
    add_held<kTerms, kHeldVectors>(piece, term, spacing, column, whole);
  }
  if (column + 2 * kLanes <= piece.columns) {
    add_held<kTerms, 2>(piece, term, spacing, column, whole);
    column += 2 * kLanes;
  } else if (column + kLanes <= piece.columns) {
    add_held<kTerms, 1>(piece, term, spacing, column, whole);
    column += kLanes;
  }
  if (column < piece.columns) {
    add_held<kTerms, 1>(piece, term, spacing, column, [&](int k, Floats (&held)[1]) {
      held[0] = Read::first(first + k * stride + column, piece.columns - column);
    });
  }
}

// With `kStreams` rows of the matrix read abreast.
template <class Read, int kStreams>
void scaled_rows(const Piece& given) {
  const Piece piece = given;  // which the compiler then knows that no store changes
  const int64_t ahead = lookahead<typename Read::Stored>(piece.columns, piece.matrix_pitch);
  const int64_t spacing = piece.depth / kStreams;
  std::memset(piece.sums, 0, piece.rows * piece.sums_pitch * sizeof(float));
  for (int64_t term = 0; term < spacing; ++term) add_rows<Read, kStreams>(piece, term, spacing, ahead);
  for (int64_t term = spacing * kStreams; term < piece.depth; ++term) add_rows<Read, 1>(piece, term, 0, ahead);
}

// The columns of the matrix whose inner products are taken together.
constexpr int kColumns = 4;

// The sums of the lanes of four vectors, in the first four lanes.
PLAX_INLINE Floats lane_sums(const Floats (&x)[kColumns]) {
  const Floats a = interleave<1, 0>(x[0], x[1]) + interleave<1, 1>(x[0], x[1]);
  const Floats b = interleave<1, 0>(x[2], x[3]) + interleave<1, 1>(x[2], x[3]);
  Floats sums = interleave<2, 0>(a, b) + interleave<2, 1>(a, b);
  if constexpr (kLanes > 8) sums += exchange_lanes<8 % kLanes>(sums);
  if constexpr (kLanes > 4) sums += exchange_lanes<4 % kLanes>(sums);
  return sums;
}

// The inner products of `kRows` rows, from `row` on, with four `columns`.
template <class Read, int kRows>
PLAX_INLINE void inner_tile(const Piece& piece, int64_t row, const int64_t (&columns)[kColumns],
                            int64_t ahead) {
  using Stored = typename Read::Stored;
  const Stored* firsts[kColumns];
  PLAX_UNROLL for (int c = 0; c < kColumns; ++c) {
    firsts[c] = static_cast<const Stored*>(piece.matrix) + columns[c] * piece.matrix_pitch;
  }
  const float* few = piece.few + row * piece.few_pitch;
  Floats tile[kRows][kColumns] = {};
  const auto add = [&](int64_t term, auto load_column) {
    Floats x[kRows];
    PLAX_UNROLL for (int r = 0; r < kRows; ++r) x[r] = load(few + r * piece.few_pitch + term);
    PLAX_UNROLL for (int c = 0; c < kColumns; ++c) {
      const Floats y = load_column(firsts[c] + term);
      PLAX_UNROLL for (int r = 0; r < kRows; ++r) tile[r][c] = multiply_add(x[r], y, tile[r][c]);
    }
  };
  const auto whole = [](const Stored* from) { return Read::whole(from); };
  constexpr int kLine = kLineBytes / sizeof(Stored);
  int64_t term = 0;
  for (; term + kLine <= piece.depth; term += kLine) {
    PLAX_UNROLL for (int c = 0; c < kColumns; ++c) fetch<Cache::kFirst>(address_of(firsts[c] + term) + ahead);
    PLAX_UNROLL for (int lane = 0; lane < kLine; lane += kLanes) add(term + lane, whole);
  }
  for (; term + kLanes <= piece.depth; term += kLanes) add(term, whole);
  if (term < piece.depth) {
    add(term, [&](const Stored* from) { return Read::first(from, piece.depth - term); });
  }
  PLAX_UNROLL for (int r = 0; r < kRows; ++r) {
    const Floats sums = lane_sums(tile[r]);
    float* to = piece.sums + (row + r) * piece.sums_pitch;
    PLAX_UNROLL for (int c = 0; c < kColumns; ++c) to[columns[c]] = sums[c];
  }
}

template <class Read>
void inner_products(const Piece& given) {
  const Piece piece = given;  // which the compiler then knows that no store changes
  const int64_t ahead = lookahead<typename Read::Stored>(piece.depth, piece.matrix_pitch);
  const int64_t spacing = divide_up(piece.columns, kColumns);
  for (int64_t column = 0; column < spacing; ++column) {
    int64_t columns[kColumns];
    // Past the end, the last column is taken again.
    PLAX_UNROLL for (int c = 0; c < kColumns; ++c) {
      columns[c] = std::min(column + c * spacing, piece.columns - 1);
    }
    int64_t row = 0;
    if constexpr (kRegisters == 32) {
      for (; row + 4 <= piece.rows; row += 4) inner_tile<Read, 4>(piece, row, columns, ahead);
    }
    for (; row + 2 <= piece.rows; row += 2) inner_tile<Read, 2>(piece, row, columns, ahead);
    if (row < piece.rows) inner_tile<Read, 1>(piece, row, columns, ahead);
  }
}

}  // namespace

void add_scaled_rows(Call& call, const Product& product) {
  constexpr int64_t kUnit = 48;
  // Reading whole rows counts for more than keeping all their sums in the first cache.
  const int64_t max_columns = std::min<int64_t>(kMaxSums / product.rows, 5120);
  with_reader(product.right.element, [&]<class Read>(Read) {
    // Four streams come from memory sooner than eight, but load and store the sums more often.
    const auto compute = product.rows == 1 ? scaled_rows<Read, 4> : scaled_rows<Read, kHeldRows>;
    run_pieces(call, product, Cuts(product, call.threads(), max_columns, kUnit),
               product.right.rows.stride(), compute);
  });
}

void take_inner_products(Call& call, const Product& product) {
  constexpr int64_t kUnit = 16;
  const int64_t max_columns = std::clamp<int64_t>((1 << 18) / product.depth, 2 * kUnit, 1024);
  with_reader(product.right.element, [&]<class Read>(Read) {
    run_pieces(call, product, Cuts(product, call.threads(), max_columns, kUnit),
               product.right.columns.stride(), inner_products<Read>);
  });
}

}  // namespace plax
