// Pooling with the channels last. Each output visits those inputs in its window that are no
// padding.
#include <algorithm>
#include <limits>

#include "call.h"
#include "simd.h"

namespace plax {
namespace {

// As in `pooling.py`. The last adds only the inputs whose winner is the output.
enum class Combiner : int64_t { kAdd, kMax, kMin, kRoute };

// One axis. The inputs stand `apart`, after `before` places of padding.
struct Sweep {
  int64_t inputs, outputs, window, stride, before, apart;
};

struct Layer {
  Combiner combiner;
  // Positions among the kernel's arrays, or -1. Only routing reads its winners.
  int64_t x, y, winners;
  int64_t channels;
  Sweep sweeps[4];
};

// The inputs in one window along one axis, and the tap that the first of them is under.
struct Stretch {
  int64_t first, count, tap;
};

Stretch stretch_of(const Sweep& sweep, int64_t output) {
  const int64_t start = output * sweep.stride - sweep.before;
  const auto first_from = [&](int64_t place) {
    place = std::max<int64_t>(place, 0);
    return std::min(sweep.apart == 1 ? place : divide_up(place, sweep.apart), sweep.inputs);
  };
  const int64_t first = first_from(start);
  return {first, first_from(start + sweep.window) - first, first * sweep.apart - start};
}

// A row of inputs under a row of outputs: its offset, and the number of the window's first tap in
// it.
struct Row {
  int64_t offset, tap;
};

// Outputs that lie side by side.
struct Line {
  const float* x;
  float *y, *winners;
  std::span<const Row> rows;
  std::span<const Stretch> columns;
};

template <Combiner kCombiner, bool kIsWhole>
PLAX_INLINE void pool(const Line& line, const Stretch& columns, int64_t channels, int64_t apart,
                      int64_t taps, int64_t channel, int64_t output) {
  const auto get = [&](const float* from) {
    return kIsWhole ? load(from) : load_first(from, channels - channel);
  };
  const auto put = [&](float* to, Floats x) {
    kIsWhole ? store(to, x) : store_first(to, x, channels - channel);
  };
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  // Only a sum without padding can be -0.
  const bool is_full = std::ssize(line.rows) * columns.count == taps;
  Floats result = splat(kCombiner == Combiner::kMax              ? -kInfinity
                        : kCombiner == Combiner::kMin            ? kInfinity
                        : kCombiner == Combiner::kAdd && is_full ? -0.f
                                                                 : 0.f);
  Ints winner{};
  for (const Row& row : line.rows) {
    int64_t at = row.offset + columns.first * channels + channel;
    auto tap = static_cast<int32_t>(row.tap + columns.tap);
    for (int64_t i = 0; i < columns.count; ++i, at += channels, tap += apart) {
      const Floats x = get(line.x + at);
      if constexpr (kCombiner == Combiner::kAdd) {
        result += x;
      } else if constexpr (kCombiner == Combiner::kRoute) {
        // Seen from the other side, the window is reversed.
        const auto number = static_cast<int32_t>(taps - 1 - tap);
        result += as<Ints>(get(line.winners + at)) == number ? x : Floats{};
      } else {
        const Ints stays =
            (kCombiner == Combiner::kMax ? result >= x : result <= x) | (result != result);
        result = stays ? result : x;
        winner = stays ? winner : Ints{} + tap;
      }
    }
  }
  if (line.y != nullptr) put(line.y + output + channel, result);
  if (kCombiner != Combiner::kRoute && line.winners != nullptr) {
    put(line.winners + output + channel, as<Floats>(winner));
  }
}

template <Combiner kCombiner>
void pool_line(const Line line, int64_t channels, int64_t apart, int64_t taps) {
  int64_t output = 0;
  for (const Stretch columns : line.columns) {
    int64_t c = 0;
    for (; c + kLanes <= channels; c += kLanes) {
      pool<kCombiner, true>(line, columns, channels, apart, taps, c, output);
    }
    if (c < channels) pool<kCombiner, false>(line, columns, channels, apart, taps, c, output);
    output += channels;
  }
}

// List the rows of inputs under row `number` of all outputs, and return their count.
size_t list_rows(const Layer& layer, int64_t number, Row* rows) {
  const auto& [images, planes, lines, pixels] = layer.sweeps;
  const Stretch down = stretch_of(lines, number % lines.outputs);
  const Stretch deep = stretch_of(planes, number / lines.outputs % planes.outputs);
  const int64_t image = number / (lines.outputs * planes.outputs);
  size_t count = 0;
  for (int64_t i = 0; i < deep.count; ++i) {
    for (int64_t j = 0; j < down.count; ++j) {
      const int64_t row = (image * planes.inputs + deep.first + i) * lines.inputs + down.first + j;
      const int64_t tap = (deep.tap + i * planes.apart) * lines.window + down.tap + j * lines.apart;
      rows[count++] = {row * pixels.inputs * layer.channels, tap * pixels.window};
    }
  }
  return count;
}

}  // namespace

void pooling(Call& call) {
  Plan plan = call.plan();
  const Layer& layer = plan.record<Layer>();
  const Sweep* const sweeps = layer.sweeps;
  const auto array = [&](int64_t position, int64_t offset) {
    return position < 0 ? nullptr : static_cast<float*>(call.array(position)) + offset;
  };
  constexpr decltype(&pool_line<Combiner::kAdd>) kPoolLine[] = {
      pool_line<Combiner::kAdd>, pool_line<Combiner::kMax>, pool_line<Combiner::kMin>,
      pool_line<Combiner::kRoute>};

  // A task has some rows, or a part of a long one.
  constexpr int64_t kTaskFloats = 1 << 14;
  const int64_t channels = layer.channels, width = sweeps[3].outputs;
  const int64_t height = sweeps[0].outputs * sweeps[1].outputs * sweeps[2].outputs;
  const int64_t part = std::min(divide_up(kTaskFloats, channels), width),
                parts = divide_up(width, part);
  const int64_t band = divide_up(kTaskFloats, part * channels);
  const int64_t most_rows = sweeps[1].window * sweeps[2].window;
  const int64_t scratch_bytes = Arena::bytes<Row>(most_rows) + Arena::bytes<Stretch>(part);

  call.parallel(divide_up(height, band) * parts, scratch_bytes, [&](int64_t task, Arena arena) {
    Row* const rows = arena.take<Row>(most_rows);
    Stretch* const columns = arena.take<Stretch>(part);
    const int64_t top = task / parts * band, left = task % parts * part;
    const size_t count = std::min(part, width - left);
    for (size_t i = 0; i < count; ++i) columns[i] = stretch_of(sweeps[3], left + i);
    for (int64_t row = top; row < std::min(top + band, height); ++row) {
      const int64_t output = (row * width + left) * channels;
      const Line line{array(layer.x, 0),
                      array(layer.y, output),
                      array(layer.winners, layer.combiner == Combiner::kRoute ? 0 : output),
                      {rows, list_rows(layer, row, rows)},
                      {columns, count}};
      kPoolLine[static_cast<int>(layer.combiner)](line, channels, sweeps[3].apart,
                                                  most_rows * sweeps[3].window);
    }
  });
}

}  // namespace plax

PLAX_KERNEL(pooling)
