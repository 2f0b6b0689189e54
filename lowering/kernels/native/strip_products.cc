#include "strip_products.h"

#include <algorithm>
#include <cstring>

#include "multiply.h"

namespace plax {
namespace {

using Kind = StripProduct::Kind;

// A product over a strip's columns takes this many at a time, to keep its operand in the cache.
constexpr int64_t kMixedColumns = 96;

int64_t depth_of(const StripProduct& product) { return product.by_row.columns.size(); }

// The lanes from one row of a packed thin matrix to the next.
int64_t pitch_of(const StripProduct& product) { return round_up(depth_of(product), kLanes); }

// Pack a block with zeros after each row, as `multiply` reads whole vectors.
void pack(const View& view, const Block& block, float* to, int64_t pitch) {
  if (block.columns < pitch) std::memset(to, 0, sizeof(float) * block.rows * pitch);
  view.read(block, to, pitch);
}

// The greatest magnitude of `count` floats and of `start`, or NaN. They must be whole vectors.
float largest(const float* x, int64_t count, float start) {
  // Magnitudes are in the order of their bits, with NaN above infinity.
  const auto greater_bits = [](Floats a, Floats b) { return as<Ints>(a) > as<Ints>(b) ? a : b; };
  Floats lanes = splat(start);
  for (int64_t i = 0; i < count; i += kLanes) {
    lanes = greater_bits(lanes, as<Floats>(load<Words>(x + i) & 0x7fffffff));
  }
  return fold_lanes(lanes, greater_bits);
}

}  // namespace

StripProduct StripProduct::read_from(Plan& plan, const Call& call) {
  return {static_cast<Kind>(plan.number()), plan.record<Places>(), View::read_from(plan, call),
          Total::read_from(plan, call)};
}

void StripProducts::begin_piece(const Block& piece) const {
  const int64_t columns = tiling_.columns;
  for (const StripProduct& product : products_) {
    const int64_t depth = depth_of(product), pitch = pitch_of(product);
    const View& view = product.by_column.view;
    float* packed = scratch_ + product.places.by_column;
    switch (product.kind) {
      case Kind::kMakes:
        for (int64_t first = 0; first < columns; first += kPanelColumns) {
          const Block panel{piece.matrix, 0, depth, first,
                            std::min(kPanelColumns, columns - first)};
          pack(view.transposed(), panel, packed + first * depth, kPanelColumns);
        }
        break;
      case Kind::kMixesRows:
        pack(view, {piece.matrix, 0, columns, 0, depth}, packed, pitch);
        break;
      case Kind::kMixesColumns:
        std::memset(packed, 0, sizeof(float) * columns * pitch);
        break;
    }
  }
}

void StripProducts::begin_strip(const Block& strip) const {
  for (const StripProduct& product : products_) {
    if (product.kind == Kind::kMixesRows) continue;
    pack(product.by_row, {strip.matrix, strip.row, strip.rows, 0, depth_of(product)},
         scratch_ + product.places.by_row, pitch_of(product));
  }
}

float StripProducts::largest_by_column() const {
  const int64_t columns = tiling_.columns;
  float found = 0;
  for (const StripProduct& product : products_) {
    if (product.kind == Kind::kMixesColumns) continue;
    const int64_t count = product.kind == Kind::kMakes
                              ? round_up(columns, kPanelColumns) * depth_of(product)
                              : columns * pitch_of(product);
    found = largest(scratch_ + product.places.by_column, count, found);
  }
  return found;
}

float StripProducts::bound_on_scores(const Block& strip, float largest_by_column) const {
  float largest_by_row = 0;
  int64_t depth = 0;
  for (const StripProduct& product : products_) {
    if (product.kind == Kind::kMixesRows) continue;
    const float* packed = scratch_ + product.places.by_row;
    largest_by_row = largest(packed, strip.rows * pitch_of(product), largest_by_row);
    depth = std::max(depth, depth_of(product));
  }
  // Twice as much leaves room for the rounding of the sums.
  return largest_by_row * largest_by_column * static_cast<float>(2 * depth);
}

void StripProducts::make(const Block& strip, int64_t pitch) const {
  for (const StripProduct& product : products_) {
    if (product.kind != Kind::kMakes) continue;
    const auto& [to, by_row, by_column] = product.places;
    const int64_t depth = depth_of(product);
    for (int64_t done = 0; done < strip.columns; done += kPanelColumns) {
      multiply(strip.rows, std::min(kPanelColumns, strip.columns - done), depth,
               {scratch_ + by_row, pitch_of(product), 1},
               {scratch_ + by_column + (strip.column + done) * depth, kPanelColumns},
               {scratch_ + to + done, pitch, false});
    }
  }
}

void StripProducts::mix(const Block& strip, int64_t pitch) const {
  for (const StripProduct& product : products_) {
    const int64_t depth = depth_of(product), thin = pitch_of(product);
    const float* weights = scratch_ + product.places.strip;
    float* by_row = scratch_ + product.places.by_row;
    float* by_column = scratch_ + product.places.by_column + strip.column * thin;
    if (product.kind == Kind::kMixesColumns) {
      multiply(strip.columns, depth, strip.rows, {weights, 1, pitch}, {by_row, thin},
               {by_column, thin, true});
    } else if (product.kind == Kind::kMixesRows) {
      for (int64_t done = 0; done < strip.columns; done += kMixedColumns) {
        multiply(strip.rows, depth, std::min(kMixedColumns, strip.columns - done),
                 {weights + done, pitch, 1}, {by_column + done * thin, thin},
                 {by_row, thin, done > 0});
      }
      product.by_row.write({strip.matrix, strip.row, strip.rows, 0, depth}, by_row, thin);
    }
  }
}

void StripProducts::end_piece(const Block& piece) const {
  for (const StripProduct& product : products_) {
    if (product.kind != Kind::kMixesColumns) continue;
    product.by_column.contribute(piece.row / tiling_.piece_rows,
                                 {piece.matrix, 0, tiling_.columns, 0, depth_of(product)},
                                 scratch_ + product.places.by_column, pitch_of(product));
  }
}

}  // namespace plax
