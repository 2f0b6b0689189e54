// A convolution, and the pieces that it is cut into. `convolution.py` explains the terms.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "gathered.h"
#include "images.h"

namespace plax {

// The outputs from `start` on that are a period apart, and the taps that meet an input for them.
struct Phase {
  Index start;
  Range taps;
};

// Its place among the weights, and where it reads, from the corner of the window.
struct Tap {
  int64_t index;
  Index offset;
};

// How the outputs, in periods, are laid over the inputs.
struct Geometry {
  Index period, step, origin, spacing, reach;
};

struct Cuts {
  int64_t chunk, strip, slabs;
  // The room in the workspace for what one slab adds to one piece.
  int64_t share_floats;
  Index block;
};

// The weights between a chunk of input channels and a strip of output channels. In the cache they
// lie as [panel][tap][row][column], where a panel is as wide as one product can be.
struct Piece {
  Range inputs, outputs;
  // The same among the rows and the columns of a tap's matrix of weights.
  Range rows, columns;
  int64_t panel_pitch, strip, chunk;

  int64_t panels() const { return divide_up(outputs.size, panel_pitch); }
  Range panel(int64_t i) const {
    return {i * panel_pitch, std::min(panel_pitch, outputs.size - i * panel_pitch)};
  }
  int64_t tap_floats() const { return rows.size * panel_pitch; }
};

struct Layer {
  struct Kind {
    int64_t is_gradient, is_depthwise, is_winograd, has_few_outputs;
  };
  struct Channels {
    int64_t groups, inputs, outputs;
  };

  Kind kind;
  Channels channels;
  Geometry geometry;
  Cuts cuts;
  std::span<const Phase> phases;
  std::span<const Tap> taps;
  Images x, y;
  View weights;

  int64_t chunks() const { return divide_up(channels.inputs, cuts.chunk); }
  int64_t strips() const { return channels.groups * divide_up(channels.outputs, cuts.strip); }
  Piece piece(int64_t strip, int64_t chunk) const;

  // The blocks that make up a slab, and the periods that make up a block.
  Range blocks_of(int64_t slab) const;
  Box block(int64_t index) const;
  // The inputs that a block reads, and its outputs of one phase, of which there may be none.
  Box inputs_of(const Box& block) const;
  Box outputs_of(const Box& block, const Phase& phase) const;

  // Copy a block's inputs to `buffer`. There the terms of one tap are `term_step` apart.
  Pixels read_inputs(const Box& block, const Piece& piece, float* buffer) const;
  int64_t term_step() const { return kind.is_depthwise ? round_up(cuts.strip, kLanes) : 1; }

  // How far apart the pixels of a copy of the inputs are, and of the outputs.
  int64_t input_pitch() const;
  int64_t output_pitch() const;
  // The room for a block's copies, and for one tap of a piece.
  int64_t input_floats() const {
    return volume(inputs_of({{}, cuts.block}).size) * input_pitch() + kLanes;
  }
  int64_t output_floats() const { return volume(cuts.block) * output_pitch() + kLanes; }
  int64_t tap_floats() const { return cuts.chunk * output_pitch(); }

  // Weights are copied a band of rows at a time, for which `spare` has room.
  int64_t band() const { return std::clamp<int64_t>(256 / taps.size(), 1, kLanes); }
  int64_t spare_floats() const { return band() * taps.size() * kGatheredVectors * kLanes; }
  void read_weights(const Piece& piece, float* to, float* spare) const;
  void write_weights(const Piece& piece, Range rows, float* from, float* spare) const;

  // Start `lookahead` on what is wanted after block `index` of `blocks`, in which each pixel
  // takes products for so many taps.
  void look_ahead(const Piece& piece, Range blocks, int64_t index, int64_t taps_each,
                  Lookahead& lookahead) const;

  // Call `compute(pixels)` to fill in some outputs, or to add to them, wherever they lie.
  template <class Compute>
  void update_outputs(const Box& box, Range range, bool accumulates, float* buffer,
                      Compute compute) const {
    const bool is_in_place = y.has_in_place(box);
    const Pixels pixels = is_in_place   ? y.in_place(box, range)
                          : accumulates ? y.read(box, range, buffer, output_pitch())
                                        : Pixels::in(buffer, box.size, output_pitch());
    compute(pixels);
    if (!is_in_place) y.write(box, range, pixels);
  }
};

// What a task keeps in its cache, in either form of the convolution.
struct Buffers {
  float *inputs, *outputs, *weights, *spare;
  Lookahead lookahead;

  static int64_t bytes(const Layer& layer) {
    return Arena::bytes(layer.input_floats()) + Arena::bytes(layer.output_floats()) +
           Arena::bytes(std::ssize(layer.taps) * layer.tap_floats()) +
           Arena::bytes(layer.spare_floats()) + Lookahead::kBytes;
  }

  Buffers(const Layer& layer, Arena& arena)
      : inputs(arena.take(layer.input_floats())),
        outputs(arena.take(layer.output_floats())),
        weights(arena.take(std::ssize(layer.taps) * layer.tap_floats())),
        spare(arena.take(layer.spare_floats())),
        lookahead(arena) {}
};

// Winograd's form of a 3 x 3 convolution. Each function returns false where the direct form must
// do the work instead.
namespace winograd {
int64_t scratch_bytes(const Layer& layer);
// Transform the weights in `buffers`, for the calls of `convolve` that follow.
bool prepare(const Layer& layer, const Piece& piece, const Buffers& buffers, Arena arena);
bool convolve(const Layer& layer, const Piece& piece, Range blocks, Buffers& buffers, Arena arena);
bool find_gradient(const Layer& layer, const Piece& piece, Range blocks, Buffers& buffers,
                   Arena arena);
}  // namespace winograd

}  // namespace plax
