// Winograd's F(2x2, 3x3), after Lavin and Gray, "Fast algorithms for convolutional neural
// networks".
//
// A tile of 2 x 2 outputs is A' [(G g G') * (B' d B)] A, for weights g and 4 x 4 inputs d. That
// takes 16 products in place of 36, and over many tiles and channels each of the 16 is a product
// of matrices. The gradient of g is G' [(B' d B) * (A y A')] G, summed over the tiles.
//
// Terms that cancel would make NaN of an infinity, so a result that is not finite is given up.
#include <algorithm>
#include <array>

#include "layer.h"

namespace plax::winograd {
namespace {

template <size_t kSize>
using Line = std::array<Floats, kSize>;

constexpr int64_t kPlanes = 16;

PLAX_INLINE Line<4> by_b_transposed(const Line<4>& d) {
  return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
}

PLAX_INLINE Line<4> by_g(const Line<3>& g) {
  const Floats ends = g[0] + g[2];
  return {g[0], (ends + g[1]) * 0.5f, (ends - g[1]) * 0.5f, g[2]};
}

PLAX_INLINE Line<3> by_g_transposed(const Line<4>& u) {
  const Floats middle = (u[1] + u[2]) * 0.5f;
  return {u[0] + middle, (u[1] - u[2]) * 0.5f, middle + u[3]};
}

PLAX_INLINE Line<4> by_a(const Line<2>& y) { return {y[0], y[0] + y[1], y[0] - y[1], -y[1]}; }

PLAX_INLINE Line<2> by_a_transposed(const Line<4>& m) {
  return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
}

// A square of vectors in memory.
struct Square {
  float* first;
  int64_t down, across;
};

// Apply `kMap` to the rows of a square and then to its columns, and `put(row, column, result)`.
template <size_t kFrom, size_t kTo, Line<kTo> (*kMap)(const Line<kFrom>&), class Put>
PLAX_INLINE void transform(Square from, Put put) {
  Line<kTo> rows[kFrom];
  Line<kFrom> line;
  PLAX_UNROLL for (size_t i = 0; i < kFrom; ++i) {
    PLAX_UNROLL for (size_t j = 0; j < kFrom; ++j) {
      line[j] = load(from.first + i * from.down + j * from.across);
    }
    rows[i] = kMap(line);
  }
  PLAX_UNROLL for (size_t j = 0; j < kTo; ++j) {
    PLAX_UNROLL for (size_t i = 0; i < kFrom; ++i) line[i] = rows[i][j];
    const Line<kTo> column = kMap(line);
    PLAX_UNROLL for (size_t i = 0; i < kTo; ++i) put(i, j, column[i]);
  }
}

PLAX_INLINE auto into(Square to) {
  return [=](int64_t i, int64_t j, Floats x) { store(to.first + i * to.down + j * to.across, x); };
}

// Remembers whether all that it was shown was finite.
class Watch {
 public:
  void see(Floats x) { bits_ |= as<Words>(x - x); }
  bool is_finite() const {
    for (int lane = 0; lane < kLanes; ++lane) {
      if (bits_[lane] << 1 != 0) return false;
    }
    return true;
  }

 private:
  Words bits_{};
};

// Sixteen matrices, a little further apart than their size, so as to use all sets of the cache.
struct Planes {
  float* first;
  int64_t stride;

  static int64_t stride_for(int64_t floats) { return round_up(floats, 32) + 16; }
  Planes(Arena& arena, int64_t floats)
      : first(arena.take(kPlanes * stride_for(floats))), stride(stride_for(floats)) {}

  float* plane(int64_t i) const { return first + i * stride; }
  Square at(int64_t offset) const { return {first + offset, 4 * stride, stride}; }
};

int64_t tiles_of(const Layer& layer) { return volume(layer.cuts.block) / 4; }

// The transformed operands: [tile][channel], [panel][tile][column] and [panel][channel][column].
struct Transformed {
  Planes inputs, outputs, weights;
  int64_t *left_rows, *sum_rows;

  static int64_t rows(const Layer& layer) { return std::max(tiles_of(layer), layer.cuts.chunk); }

  Transformed(const Layer& layer, Arena arena)
      : inputs(arena, tiles_of(layer) * layer.input_pitch()),
        outputs(arena, tiles_of(layer) * layer.output_pitch()),
        weights(arena, layer.tap_floats()),
        left_rows(arena.take<int64_t>(rows(layer))),
        sum_rows(arena.take<int64_t>(rows(layer))) {}

  void list_rows(const Layer& layer, int64_t left_stride, int64_t sum_stride) const {
    for (int64_t i = 0, count = rows(layer); i < count; ++i) {
      left_rows[i] = i * left_stride;
      sum_rows[i] = i * sum_stride;
    }
  }
};

Box with_whole_tiles(Box block) {
  for (int axis : {2, 3}) block.size[axis] = round_up(block.size[axis], 2);
  return block;
}

// Call `visit(number, index)` for each tile of a block, with the index of its first pixel.
template <class Visit>
PLAX_INLINE void for_tiles(const Index size, Visit visit) {
  int64_t number = 0;
  for (int64_t image = 0; image < size[0]; ++image) {
    for (int64_t plane = 0; plane < size[1]; ++plane) {
      for (int64_t row = 0; row < size[2]; row += 2) {
        for (int64_t x = 0; x < size[3]; x += 2) visit(number++, Index{image, plane, row, x});
      }
    }
  }
}

// Returns the number of tiles.
int64_t transform_inputs(const Layer& layer, const Piece& piece, const Box& block, float* buffer,
                         const Planes to) {
  const Box whole = with_whole_tiles(block);
  const int64_t pitch = layer.input_pitch(), channels = piece.inputs.size;
  const Pixels x = layer.x.read(layer.inputs_of(whole), piece.inputs, buffer, pitch);
  for_tiles(whole.size, [&](int64_t tile, const Index& index) {
    for (int64_t c = 0; c < channels; c += kLanes) {
      transform<4, 4, by_b_transposed>({x.at(index) + c, x.strides[2], pitch},
                                       into(to.at(tile * pitch + c)));
    }
  });
  return volume(whole.size) / 4;
}

// Whether one tap has only zeros, as in a causal mask. The pixels under it must then have no
// effect at all, while here they would leave rounding errors.
bool has_masked_tap(const Piece& piece, const float* weights) {
  for (int64_t tap = 0; tap < 9; ++tap) {
    const float* first = weights + tap * piece.tap_floats();
    if (std::all_of(first, first + piece.tap_floats(), [](float x) { return x == 0; })) return true;
  }
  return false;
}

// Call `visit(taps, offset)` for each vector of a piece's weights, with its offset in a plane.
template <class Visit>
PLAX_INLINE void for_weights(const Piece& piece, float* weights, Visit visit) {
  const int64_t floats = piece.tap_floats();
  for (int64_t i = 0; i < piece.panels(); ++i) {
    for (int64_t k = 0; k < floats; k += kLanes) {
      visit(Square{weights + 9 * i * floats + k, 3 * floats, floats}, i * floats + k);
    }
  }
}

// Turn one panel of products into outputs, and return whether they are finite.
bool finish_outputs(const Planes from, int64_t pitch, const Index size, int64_t columns,
                    const Pixels y, bool accumulates) {
  Watch watch;
  for_tiles(size, [&](int64_t tile, const Index& index) {
    const int64_t height = size[2] - index[2], width = size[3] - index[3];
    float* const corner = y.at(index);
    for (int64_t c = 0; c < columns; c += kLanes) {
      const int64_t count = columns - c;
      transform<4, 2, by_a_transposed>(from.at(tile * pitch + c), [&](int i, int j, Floats sum) {
        if (i >= height || j >= width) return;
        float* const to = corner + i * y.strides[2] + j * y.strides[3] + c;
        watch.see(sum);
        if (count >= kLanes) return store(to, accumulates ? load(to) + sum : sum);
        store_first(to, accumulates ? load_first(to, count) + sum : sum, count);
      });
    }
  });
  return watch.is_finite();
}

}  // namespace

int64_t scratch_bytes(const Layer& layer) {
  int64_t bytes = 2 * Arena::bytes<int64_t>(Transformed::rows(layer));
  for (int64_t floats : {tiles_of(layer) * layer.input_pitch(),
                         tiles_of(layer) * layer.output_pitch(), layer.tap_floats()}) {
    bytes += Arena::bytes(kPlanes * Planes::stride_for(floats));
  }
  return bytes;
}

bool prepare(const Layer& layer, const Piece& piece, const Buffers& buffers, Arena arena) {
  if (has_masked_tap(piece, buffers.weights)) return false;
  const Transformed all(layer, arena);
  for_weights(piece, buffers.weights, [&](Square taps, int64_t offset) {
    transform<3, 4, by_g>(taps, into(all.weights.at(offset)));
  });
  all.list_rows(layer, layer.input_pitch(), piece.panel_pitch);
  return true;
}

bool convolve(const Layer& layer, const Piece& piece, Range blocks, Buffers& buffers, Arena arena) {
  const Transformed all(layer, arena);
  const int64_t pitch = piece.panel_pitch;
  const bool accumulates = piece.chunk > 0;
  bool is_finite = true;
  const Run channels{0, piece.rows.size};
  for (int64_t b = 0; b < blocks.size && is_finite; ++b) {
    layer.look_ahead(piece, blocks, b, kPlanes / 4, buffers.lookahead);
    const Box block = layer.block(blocks.first + b);
    const size_t tiles = transform_inputs(layer, piece, block, buffers.inputs, all.inputs);
    layer.update_outputs(block, piece.outputs, accumulates, buffers.outputs, [&](Pixels y) {
      for (int64_t i = 0; i < piece.panels(); ++i) {
        const Range panel = piece.panel(i);
        for (int64_t p = 0; p < kPlanes; ++p) {
          multiply_gathered(
              {all.inputs.plane(p), {all.left_rows, tiles}, {&channels, 1}, 1},
              {all.weights.plane(p) + i * piece.tap_floats(), pitch, round_up(panel.size, kLanes)},
              {all.outputs.plane(p), all.sum_rows, false}, buffers.lookahead);
        }
        is_finite &= finish_outputs(all.outputs, pitch, block.size, panel.size,
                                    {y.first + panel.first, y.strides}, accumulates);
      }
    });
  }
  return is_finite;
}

bool find_gradient(const Layer& layer, const Piece& piece, Range blocks, Buffers& buffers,
                   Arena arena) {
  const Transformed all(layer, arena);
  const int64_t pitch = piece.panel_pitch;
  all.list_rows(layer, 1, pitch);
  // No product reaches the spare vectors of a narrower last panel.
  if (piece.outputs.size % pitch != 0) std::fill_n(all.weights.first, kPlanes * all.weights.stride, 0.f);

  for (int64_t b = 0; b < blocks.size; ++b) {
    layer.look_ahead(piece, blocks, b, kPlanes / 4, buffers.lookahead);
    const Box block = layer.block(blocks.first + b), whole = with_whole_tiles(block);
    const Run tiles{0, transform_inputs(layer, piece, block, buffers.inputs, all.inputs)};
    const Pixels y = layer.y.has_in_place(whole) && piece.outputs.size % kLanes == 0
                         ? layer.y.in_place(whole, piece.outputs)
                         : layer.y.read(whole, piece.outputs, buffers.outputs, layer.output_pitch());
    for (int64_t i = 0; i < piece.panels(); ++i) {
      const Range panel = piece.panel(i);
      for_tiles(whole.size, [&](int64_t tile, const Index& index) {
        for (int64_t c = 0; c < panel.size; c += kLanes) {
          transform<2, 4, by_a>({y.at(index) + panel.first + c, y.strides[2], y.strides[3]},
                                into(all.outputs.at(tile * pitch + c)));
        }
      });
      for (int64_t p = 0; p < kPlanes; ++p) {
        multiply_gathered({all.inputs.plane(p),
                           {all.left_rows, static_cast<size_t>(piece.rows.size)},
                           {&tiles, 1},
                           layer.input_pitch()},
                          {all.outputs.plane(p), pitch, round_up(panel.size, kLanes)},
                          {all.weights.plane(p) + i * piece.tap_floats(), all.sum_rows, b > 0}, buffers.lookahead);
      }
    }
  }

  Watch watch;
  for_weights(piece, buffers.weights, [&](Square taps, int64_t offset) {
    transform<4, 3, by_g_transposed>(all.weights.at(offset), [&](int i, int j, Floats sum) {
      watch.see(sum);
      into(taps)(i, j, sum);
    });
  });
  return watch.is_finite();
}

}  // namespace plax::winograd
