#include "layer.h"

namespace plax {
namespace {

// The periods along each axis.
Index grid_of(const Layer& layer) {
  Index grid = layer.y.size();
  for (int axis = 0; axis < 4; ++axis)
    grid[axis] = divide_up(grid[axis], layer.geometry.period[axis]);
  return grid;
}

// As few panels as can be, of about one width.
int64_t panel_pitch_of(int64_t columns) {
  const int64_t vectors = divide_up(columns, kLanes);
  return divide_up(vectors, divide_up(vectors, kGatheredVectors)) * kLanes;
}

// Give each pixel a copy of its channels for each input of a group, `step` apart, in which that
// input stands in all places of the group.
template <int kWidth>
void spread_groups(float* pixel, int64_t pixels, int64_t channels, int64_t step) {
  for (; pixels > 0; --pixels, pixel += kWidth * step) {
    for (int input = kWidth - 1; input >= 0; --input) {
      for (int64_t c = 0; c < channels; c += kLanes) {
        const Floats x = load(pixel + c + input);
        Floats y{};
  PLAX_UNROLL for (int lane = 0; lane < kLanes; ++lane) y[lane] = x[lane / kWidth * kWidth];
        store(pixel + input * step + c, y);
      }
    }
  }
}

// Copy some rows of a piece between the layer's weights and `packed`, in either direction.
template <bool kReads>
void copy_weights(const Layer& layer, const Piece& piece, Range rows, float* packed, float* spare) {
  const View& weights = layer.weights;
  const int64_t taps = layer.taps.size(), pitch = piece.panel_pitch,
                direction = weights.matrices.stride();
  const auto copy = [&](const View& view, const Block& block, float* cached) {
    kReads ? view.read(block, cached, pitch) : view.write(block, cached, pitch);
  };
  // PyTorch's order has the taps innermost. A band is then transposed as one matrix, with a row
  // for each channel and tap.
  const Factor& inner = weights.rows.factors.back();
  const bool has_taps_innermost =
      taps > 1 && weights.matrices.is_regular() && (direction == 1 || direction == -1) &&
      (piece.rows.size == 1 || piece.rows.first % inner.size + piece.rows.size <= inner.size);
  const int64_t band = has_taps_innermost ? layer.band() : rows.size;

  for (int64_t i = 0; i < piece.panels(); ++i, packed += taps * piece.tap_floats()) {
    const int64_t column = piece.columns.first + piece.panel(i).first,
                  columns = piece.panel(i).size;
    for (int64_t row = rows.first, end = rows.first + rows.size; row < end; row += band) {
      const int64_t count = std::min(band, end - row);
      const auto packed_at = [&](int64_t tap) {
        return packed + tap * piece.tap_floats() + row * pitch;
      };
      if (!has_taps_innermost) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          copy(weights, {layer.taps[tap].index, piece.rows.first + row, count, column, columns},
               packed_at(tap));
        }
        continue;
      }
      const Factor apart[] = {{count, inner.stride}, {taps, 1}}, together{count * taps, 1};
      View matrix = weights;
      matrix.start += weights.rows.offset(piece.rows.first + row) + (direction < 0 ? 1 - taps : 0);
      matrix.rows = inner.stride == taps ? Axis{{&together, 1}} : Axis{apart};
      if (kReads) copy(matrix, {0, 0, count * taps, column, columns}, spare);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t index = layer.taps[tap].index;
        float *a = spare + (direction < 0 ? taps - 1 - index : index) * pitch, *b = packed_at(tap);
        for (int64_t r = 0; r < count; ++r, a += taps * pitch, b += pitch) {
          for (int64_t c = 0; c < columns; c += kLanes)
            kReads ? store(b + c, load(a + c)) : store(a + c, load(b + c));
        }
      }
      if (!kReads) copy(matrix, {0, 0, count * taps, column, columns}, spare);
    }
  }
}

}  // namespace

Piece Layer::piece(int64_t strip, int64_t chunk) const {
  const int64_t each = strips() / channels.groups, group = strip / each;
  const int64_t row = chunk * cuts.chunk, column = strip % each * cuts.strip;
  const Range rows{group * channels.inputs + row, std::min(cuts.chunk, channels.inputs - row)};
  const Range columns{column, std::min(cuts.strip, channels.outputs - column)};
  const Range outputs{group * channels.outputs + column, columns.size};
  const Range inputs = kind.has_few_outputs ? columns : kind.is_depthwise ? outputs : rows;
  return {inputs, outputs, rows, columns, panel_pitch_of(cuts.strip), strip, chunk};
}

Range Layer::blocks_of(int64_t slab) const {
  const Index grid = grid_of(*this);
  int64_t count = 1;
  for (int axis = 0; axis < 4; ++axis) count *= divide_up(grid[axis], cuts.block[axis]);
  const int64_t first = count * slab / cuts.slabs;
  return {first, count * (slab + 1) / cuts.slabs - first};
}

Box Layer::block(int64_t index) const {
  const Index grid = grid_of(*this);
  Box box;
  for (int axis = 3; axis >= 0; --axis) {
    const int64_t count = divide_up(grid[axis], cuts.block[axis]);
    box.first[axis] = index % count * cuts.block[axis];
    box.size[axis] = std::min(cuts.block[axis], grid[axis] - box.first[axis]);
    index /= count;
  }
  return box;
}

Box Layer::inputs_of(const Box& block) const {
  Box box{times(block.first, times(geometry.step, geometry.spacing)), {}, geometry.spacing};
  for (int axis = 0; axis < 4; ++axis) {
    box.first[axis] += geometry.origin[axis];
    box.size[axis] = (block.size[axis] - 1) * geometry.step[axis] + geometry.reach[axis];
  }
  return box;
}

Box Layer::outputs_of(const Box& block, const Phase& phase) const {
  Box box{times(block.first, geometry.period), {}, geometry.period};
  for (int axis = 0; axis < 4; ++axis) {
    box.first[axis] += phase.start[axis];
    const int64_t left = divide_up(y.size()[axis] - box.first[axis], geometry.period[axis]);
    box.size[axis] = std::min(block.size[axis], left);
  }
  return box;
}

Pixels Layer::read_inputs(const Box& block, const Piece& piece, float* buffer) const {
  const Box box = inputs_of(block);
  const Pixels pixels = x.read(box, piece.inputs, buffer, input_pitch());
  if (kind.is_depthwise && cuts.chunk > 1) {
    const auto spread = cuts.chunk == 2 ? spread_groups<2> : spread_groups<4>;
    spread(buffer, volume(box.size), piece.inputs.size, term_step());
  }
  return pixels;
}

int64_t Layer::input_pitch() const {
  if (kind.is_depthwise) return cuts.chunk * term_step();
  if (kind.is_winograd) return round_up(cuts.chunk, kLanes);
  // A gradient reads down the pixels, which a power of two would put in a few sets of the cache.
  return kind.is_gradient && cuts.chunk % 64 == 0 ? cuts.chunk + 16 : cuts.chunk;
}

int64_t Layer::output_pitch() const { return round_up(cuts.strip, panel_pitch_of(cuts.strip)); }

void Layer::look_ahead(const Piece& piece, Range blocks, int64_t index, int64_t taps_each,
                       Lookahead& lookahead) const {
  const Box present = block(blocks.first + index);
  const int64_t vectors = divide_up(piece.outputs.size, kLanes);
  lookahead.restart(volume(present.size) * taps_each * piece.rows.size * vectors);
  if (kind.is_depthwise) return;  // which has too little arithmetic to hide anything behind
  const auto add_outputs = [&](const Box& box) {
    y.look_ahead({times(box.first, geometry.period), times(box.size, geometry.period)},
                 piece.outputs, lookahead);
  };
  const auto add_weights = [&](const Piece& of) {
    if (!weights.matrices.is_regular() || !weights.rows.is_regular() ||
        !weights.columns.is_regular())
      return;
    Factor axes[] = {weights.matrices.factors[0],
                     {of.rows.size, weights.rows.stride()},
                     {of.columns.size, weights.columns.stride()}};
    lookahead.add(weights, weights.offset({0, of.rows.first, 0, of.columns.first, 0}), axes);
  };

  const bool is_last = index + 1 == blocks.size;
  if (!kind.is_gradient && taps_each * piece.rows.size >= 64) add_outputs(present);
  if (is_last && kind.is_gradient) {
    if (cuts.slabs == 1) add_weights(piece);
  } else if (is_last && piece.chunk + 1 < chunks()) {
    const Piece next = this->piece(piece.strip, piece.chunk + 1);
    add_weights(next);
    x.look_ahead(inputs_of(block(blocks.first)), next.inputs, lookahead);
  } else {  // after a slab, its thread most often takes the next
    const Box next = block(blocks.first + index + 1);
    x.look_ahead(inputs_of(next), piece.inputs, lookahead);
    if (kind.is_gradient) add_outputs(next);
  }
}

void Layer::read_weights(const Piece& piece, float* to, float* spare) const {
  if (piece.outputs.size % piece.panel_pitch != 0) {
    const int64_t floats = taps.size() * piece.tap_floats();
    std::fill_n(to + (piece.panels() - 1) * floats, floats, 0.f);
    std::fill_n(spare, spare_floats(), 0.f);
  }
  copy_weights<true>(*this, piece, {0, piece.rows.size}, to, spare);
}

void Layer::write_weights(const Piece& piece, Range rows, float* from, float* spare) const {
  copy_weights<false>(*this, piece, rows, from, spare);
}

}  // namespace plax
