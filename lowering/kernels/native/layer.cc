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

}  // namespace

Piece Layer::piece(int64_t strip, int64_t chunk) const {
  const int64_t each = strips() / channels.groups, group = strip / each;
  const int64_t row = chunk * cuts.chunk, column = strip % each * cuts.strip;
  const Range rows{group * channels.inputs + row, std::min(cuts.chunk, channels.inputs - row)};
  const Range columns{column, std::min(cuts.strip, channels.outputs - column)};
  const Range outputs{group * channels.outputs + column, columns.size};
  return {kind.is_depthwise ? outputs : rows, outputs, rows, columns, panel_pitch_of(cuts.strip)};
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

int64_t Layer::input_pitch() const {
  if (kind.is_depthwise) return round_up(cuts.strip, kLanes);
  if (kind.is_winograd) return round_up(cuts.chunk, kLanes);
  // A gradient reads down the pixels, which a power of two would put in a few sets of the cache.
  return kind.is_gradient && cuts.chunk % 64 == 0 ? cuts.chunk + 16 : cuts.chunk;
}

int64_t Layer::output_pitch() const { return round_up(cuts.strip, panel_pitch_of(cuts.strip)); }

void Layer::read_weights(const Piece& piece, float* to) const {
  for (int64_t i = 0; i < piece.panels(); ++i) {
    const Range panel = piece.panel(i);
    if (panel.size < piece.panel_pitch) std::fill_n(to, taps.size() * piece.tap_floats(), 0.f);
    for (const Tap& tap : taps) {
      weights.read({tap.index, piece.rows.first, piece.rows.size, piece.columns.first + panel.first,
                    panel.size},
                   to, piece.panel_pitch);
      to += piece.tap_floats();
    }
  }
}

void Layer::write_weights(const Piece& piece, int64_t tap, const float* from) const {
  for (int64_t i = 0; i < piece.panels(); ++i) {
    const Range panel = piece.panel(i);
    weights.write({taps[tap].index, piece.rows.first, piece.rows.size,
                   piece.columns.first + panel.first, panel.size},
                  from + (i * taps.size() + tap) * piece.tap_floats(), piece.panel_pitch);
  }
}

}  // namespace plax
