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

// `count` must be a multiple of the lanes.
bool is_finite(const float* x, int64_t count) {
  Words differences{};  // of each element and itself
  for (int64_t i = 0; i < count; i += kLanes) differences |= as<Words>(load(x + i) - load(x + i));
  uint32_t any = 0;
  for (int lane = 0; lane < kLanes; ++lane) any |= differences[lane];
  return any == 0;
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

bool StripProducts::is_piece_finite() const {
  return std::ranges::all_of(products_, [&](const StripProduct& product) {
    const int64_t columns = tiling_.columns;
    const int64_t count = product.kind == Kind::kMakes
                              ? round_up(columns, kPanelColumns) * depth_of(product)
                              : columns * pitch_of(product);
    return product.kind == Kind::kMixesColumns ||
           is_finite(scratch_ + product.places.by_column, count);
  });
}

bool StripProducts::is_strip_finite(const Block& strip) const {
  return std::ranges::all_of(products_, [&](const StripProduct& product) {
    return product.kind == Kind::kMixesRows ||
           is_finite(scratch_ + product.places.by_row, strip.rows * pitch_of(product));
  });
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
