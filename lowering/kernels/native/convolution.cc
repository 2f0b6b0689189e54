// A convolution, or the gradient of its weights, a block of pixels at a time.
#include <algorithm>

#include "call.h"
#include "layer.h"

namespace plax {
namespace {

// The offsets by which one product finds its rows and its terms.
struct Tables {
  int64_t *left_rows, *sum_rows;
  Run* runs;

  static int64_t length(const Layer& layer) {
    return std::max(volume(layer.cuts.block), std::ssize(layer.taps) * layer.cuts.chunk);
  }
  static int64_t bytes(const Layer& layer) {
    return 2 * Arena::bytes<int64_t>(length(layer)) + Arena::bytes<Run>(length(layer));
  }

  Tables(const Layer& layer, Arena& arena)
      : left_rows(arena.take<int64_t>(length(layer))),
        sum_rows(arena.take<int64_t>(length(layer))),
        runs(arena.take<Run>(length(layer))) {}
};

// Add a run after the first `count`, or lengthen the last if it leads there. Returns their count.
size_t append(Run* runs, size_t count, Run run, int64_t step) {
  if (count > 0 && runs[count - 1].offset + runs[count - 1].length * step == run.offset) {
    runs[count - 1].length += run.length;
    return count;
  }
  runs[count] = run;
  return count + 1;
}

void list_offsets(const Index& size, const Index& strides, int64_t* to) {
  for_rows(size, [&](const Index& index) {
    const int64_t first = dot(index, strides), width = size[3], stride = strides[3];
    for (int64_t x = 0; x < width; ++x) *to++ = first + x * stride;
  });
}

// Add up the first `count` floats of each pixel, into its first.
void add_channels(const Pixels& pixels, int64_t total, int64_t count) {
  for (int64_t i = 0; i < total; ++i) {
    float* const pixel = pixels.first + i * pixels.strides[3];
    Floats sum{};
    for (int64_t c = 0; c < count; c += kLanes) {
      sum += count - c < kLanes ? load_first(pixel + c, count - c) : load(pixel + c);
    }
    *pixel = fold_lanes(sum, [](Floats a, Floats b) { return a + b; });
  }
}

// Each row of the product is a pixel, and each term a tap and an input channel.
void convolve_block(const Layer& layer, const Piece& piece, const Box& block, Buffers& buffers,
                    const Tables& tables) {
  const bool is_depthwise = layer.kind.is_depthwise, accumulates = piece.chunk > 0;
  const Box box = layer.inputs_of(block);
  const Pixels x = layer.x.has_in_place(box) && !is_depthwise
                       ? layer.x.in_place(box, piece.inputs)
                       : layer.read_inputs(block, piece, buffers.inputs);
  const int64_t step = layer.term_step();
  for (const Phase& phase : layer.phases) {
    const Box outputs = layer.outputs_of(block, phase);
    const size_t pixels = volume(outputs.size);
    if (pixels == 0) continue;
    size_t runs = 0;
    for (const Tap& tap : layer.taps.subspan(phase.taps.first, phase.taps.size)) {
      runs = append(tables.runs, runs, {dot(tap.offset, x.strides), piece.rows.size}, step);
    }
    list_offsets(outputs.size, times(x.strides, layer.geometry.step), tables.left_rows);
    const auto compute = [&](const Pixels& y) {
      list_offsets(outputs.size, y.strides, tables.sum_rows);
      for (int64_t i = 0; i < piece.panels(); ++i) {
        const Range panel = piece.panel(i);
        const float* first = is_depthwise ? x.first + panel.first : x.first;
        const int64_t tap = i * layer.taps.size() + phase.taps.first;
        multiply_gathered(
            {first, {tables.left_rows, pixels}, {tables.runs, runs}, step, is_depthwise},
            {buffers.weights + tap * piece.tap_floats(), piece.panel_pitch, panel.size},
            {y.first + panel.first, tables.sum_rows, accumulates}, buffers.lookahead);
      }
    };
    if (layer.kind.has_few_outputs) {
      const Pixels terms = Pixels::in(buffers.outputs, outputs.size, layer.output_pitch());
      compute(terms);
      add_channels(terms, pixels, piece.columns.size);
      layer.y.write(outputs, piece.rows, terms);
    } else {
      layer.update_outputs(outputs, piece.outputs, accumulates, buffers.outputs, compute);
    }
  }
}

// Each row of the product is a tap and an input channel, and each term a pixel.
void add_gradient_of_block(const Layer& layer, const Piece& piece, const Box& block,
                           Buffers& buffers, const Tables& tables) {
  const bool is_depthwise = layer.kind.is_depthwise;
  const Pixels x = layer.read_inputs(block, piece, buffers.inputs);
  const Index steps = times(x.strides, layer.geometry.step);
  for (const Phase& phase : layer.phases) {
    const Box outputs = layer.outputs_of(block, phase);
    if (volume(outputs.size) == 0 || phase.taps.size == 0) continue;
    size_t rows = 0, runs = 0;
    for (const Tap& tap : layer.taps.subspan(phase.taps.first, phase.taps.size)) {
      const int64_t offset = dot(tap.offset, x.strides);
      for (int64_t channel = 0; channel < piece.rows.size; ++channel, ++rows) {
        tables.left_rows[rows] = offset + channel * layer.term_step();
        tables.sum_rows[rows] = rows * piece.panel_pitch;
      }
    }
    for_rows(outputs.size, [&](const Index& index) {
      runs = append(tables.runs, runs, {dot(index, steps), outputs.size[3]}, steps[3]);
    });
    for (int64_t i = 0; i < piece.panels(); ++i) {
      const Range panel = piece.panel(i);
      const int64_t tap = i * layer.taps.size() + phase.taps.first;
      layer.y.read(outputs, {piece.outputs.first + panel.first, panel.size}, buffers.outputs,
                   piece.panel_pitch);
      multiply_gathered({is_depthwise ? x.first + panel.first : x.first,
                         {tables.left_rows, rows},
                         {tables.runs, runs},
                         steps[3],
                         is_depthwise},
                        {buffers.outputs, piece.panel_pitch, round_up(panel.size, kLanes)},
                        {buffers.weights + tap * piece.tap_floats(), tables.sum_rows, true},
                        buffers.lookahead);
    }
  }
}

// What one thread has in its cache, from one task to the next.
class Worker {
 public:
  static int64_t bytes(const Layer& layer) {
    const int64_t transformed = layer.kind.is_winograd ? winograd::scratch_bytes(layer) : 0;
    return Buffers::bytes(layer) + Tables::bytes(layer) + transformed;
  }

  Worker(const Layer& layer, Arena arena)
      : layer_(layer), buffers_(layer, arena), tables_(layer, arena), rest_(arena) {}

  const Buffers& buffers() const { return buffers_; }

  // One strip of the outputs of some blocks.
  void convolve(int64_t strip, Range blocks) {
    bool is_done = layer_.kind.is_winograd;
    for (int64_t chunk = 0; chunk < layer_.chunks() && is_done; ++chunk) {
      const Piece piece = loaded(strip, chunk);
      is_done = is_transformed_ && winograd::convolve(layer_, piece, blocks, buffers_, rest_);
    }
    for (int64_t chunk = 0; chunk < layer_.chunks() && !is_done; ++chunk) {
      const Piece piece = loaded(strip, chunk);
      for (int64_t i = 0; i < blocks.size; ++i) {
        layer_.look_ahead(piece, blocks, i, layer_.taps.size(), buffers_.lookahead);
        convolve_block(layer_, piece, layer_.block(blocks.first + i), buffers_, tables_);
      }
    }
  }

  // What some blocks add to one piece of the gradient, which is left among the buffers.
  void find_gradient(const Piece& piece, Range blocks) {
    if (layer_.kind.is_winograd && winograd::find_gradient(layer_, piece, blocks, buffers_, rest_))
      return;
    std::fill_n(buffers_.weights, piece.panels() * layer_.taps.size() * piece.tap_floats(), 0.f);
    for (int64_t i = 0; i < blocks.size; ++i) {
      layer_.look_ahead(piece, blocks, i, layer_.taps.size(), buffers_.lookahead);
      add_gradient_of_block(layer_, piece, layer_.block(blocks.first + i), buffers_, tables_);
    }
  }

 private:
  // A piece, once its weights are among the buffers.
  Piece loaded(int64_t strip, int64_t chunk) {
    const Piece piece = layer_.piece(strip, chunk);
    if (strip != strip_ || chunk != chunk_) {
      strip_ = strip, chunk_ = chunk;
      layer_.read_weights(piece, buffers_.weights, buffers_.spare);
      is_transformed_ =
          layer_.kind.is_winograd && winograd::prepare(layer_, piece, buffers_, rest_);
    }
    return piece;
  }

  const Layer& layer_;
  Buffers buffers_;
  const Tables tables_;
  const Arena rest_;
  int64_t strip_ = -1, chunk_ = -1;
  bool is_transformed_ = false;
};

void run_gradient(Call& call, const Layer& layer) {
  const int64_t slabs = layer.cuts.slabs, chunks = layer.chunks(), taps = layer.taps.size();
  const int64_t pieces = layer.strips() * chunks, floats = layer.cuts.share_floats;
  const auto piece_at = [&](int64_t i) { return layer.piece(i / chunks, i % chunks); };
  // With several slabs, the workspace has each one's share of each piece.
  const auto share = [&](int64_t piece, int64_t slab) {
    return static_cast<float*>(call.workspace()) + (piece * slabs + slab) * floats;
  };
  call.parallel(pieces * slabs, Worker::bytes(layer), [&](int64_t task, Arena arena) {
    const Piece piece = piece_at(task % pieces);
    Worker worker(layer, arena);
    worker.find_gradient(piece, layer.blocks_of(task / pieces));
    const Buffers& buffers = worker.buffers();
    if (slabs > 1) {
      std::copy_n(buffers.weights, piece.panels() * taps * piece.tap_floats(),
                  share(task % pieces, task / pieces));
    } else {
      layer.write_weights(piece, {0, piece.rows.size}, buffers.weights, buffers.spare);
    }
  });
  if (slabs == 1 || call.is_out_of_memory()) return;

  // Another thread takes longer to wake than a few shares take to add.
  const int64_t band = slabs * floats > 1 << 17 ? layer.band() : layer.cuts.chunk;
  const int64_t bands = divide_up(layer.cuts.chunk, band);
  call.parallel(pieces * bands, Arena::bytes(layer.spare_floats()), [&](int64_t task, Arena arena) {
    const Piece piece = piece_at(task / bands);
    const int64_t row = task % bands * band, rows = std::min(band, piece.rows.size - row);
    if (rows <= 0) return;
    float* const total = share(task / bands, 0);
    for (int64_t matrix = 0; matrix < piece.panels() * taps; ++matrix) {
      float* const to = total + matrix * piece.tap_floats() + row * piece.panel_pitch;
      for (int64_t slab = 1; slab < slabs; ++slab) {
        for (int64_t k = 0, count = rows * piece.panel_pitch; k < count; k += kLanes) {
          store(to + k, load(to + k) + load(to + slab * floats + k));
        }
      }
    }
    layer.write_weights(piece, {row, rows}, total, arena.take(layer.spare_floats()));
  });
}

}  // namespace

void convolution(Call& call) {
  Plan plan = call.plan();
  const Layer layer{plan.record<Layer::Kind>(),
                    plan.record<Layer::Channels>(),
                    plan.record<Geometry>(),
                    plan.record<Cuts>(),
                    plan.list<Phase>(),
                    plan.list<Tap>(),
                    Images(View::read_from(plan, call)),
                    Images(View::read_from(plan, call)),
                    View::read_from(plan, call)};
  if (layer.kind.is_gradient) return run_gradient(call, layer);
  // A thread stays with a strip if that spares it much copying, and else with its own pixels.
  const int64_t slabs = layer.cuts.slabs, strips = layer.strips();
  const bool is_by_strip = !layer.kind.is_depthwise && layer.channels.groups == 1;
  call.share(strips * slabs, Worker::bytes(layer), [&](Tasks& tasks, Arena arena) {
    Worker worker(layer, arena);
    for (int64_t task; tasks.take(task);) {
      worker.convolve(is_by_strip ? task / slabs : task % strips,
                      layer.blocks_of(is_by_strip ? task % slabs : task / strips));
    }
  });
}

}  // namespace plax

PLAX_KERNEL(convolution)
