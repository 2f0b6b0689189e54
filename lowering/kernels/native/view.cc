#include "view.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "simd.h"

namespace plax {
namespace {

// A dynamic slice: the operand that holds its start, the greatest start, and the axis's stride.
struct Shift {
  int64_t operand, limit, stride;
};

// Each format says how one element is stored, and turns a vector of them into lanes and back.
struct WordFormat {
  using Stored = uint32_t;
  using Vector = Words;
  static Floats widen(Words x) { return as<Floats>(x); }
  static Words narrow(Floats x) { return as<Words>(x); }
};

struct BoolFormat {
  using Stored = int8_t;
  using Vector = Bytes;
  // Widened first, as comparing bytes gives `char`s, which have no sign on arm64.
  static Floats widen(Bytes x) { return as<Floats>(convert<Ints>(x) != 0); }
  static Bytes narrow(Floats x) { return convert<Bytes>(as<Ints>(x) & 1); }
};

struct Bfloat16Format {
  using Stored = uint16_t;
  using Vector = Halves;
  static Floats widen(Halves x) { return from_bfloat16(x); }
  static Halves narrow(Floats x) { return to_bfloat16(x); }
};

struct Float16Format {
  using Stored = uint16_t;
  using Vector = Halves;
  static Floats widen(Halves x) { return from_float16(x); }
  static Halves narrow(Floats x) { return to_float16(x); }
};

template <class Function>
void with_format(Element element, Function function) {
  switch (element) {
    case Element::kBool:
      return function(BoolFormat{});
    case Element::kBfloat16:
      return function(Bfloat16Format{});
    case Element::kFloat16:
      return function(Float16Format{});
    default:
      return function(WordFormat{});
  }
}

// Up to one vector of elements that are `stride` apart.
template <class Format>
PLAX_INLINE Floats gather(const typename Format::Stored* from, int64_t stride, int64_t count) {
  if (stride == 1 && count == kLanes) return Format::widen(load<typename Format::Vector>(from));
  if (stride == 1 && sizeof *from == sizeof(float)) {
    return load_first(reinterpret_cast<const float*>(from), count);
  }
  if (stride == 0) return Format::widen(typename Format::Vector{} + *from);
  typename Format::Stored lanes[kLanes] = {};
  for (int64_t lane = 0; lane < count; ++lane) lanes[lane] = from[lane * stride];
  return Format::widen(load<typename Format::Vector>(lanes));
}

template <class Format>
PLAX_INLINE void scatter(typename Format::Stored* to, int64_t stride, Floats x, int64_t count) {
  if (stride == 1 && count == kLanes) return store(to, Format::narrow(x));
  if (stride == 1 && sizeof *to == sizeof(float)) {
    return store_first(reinterpret_cast<float*>(to), x, count);
  }
  typename Format::Stored lanes[kLanes];
  store(lanes, Format::narrow(x));
  for (int64_t lane = 0; lane < count; ++lane) to[lane * stride] = lanes[lane];
}

PLAX_INLINE void put(float* to, Floats x, int64_t count) {
  count == kLanes ? store(to, x) : store_first(to, x, count);
}

PLAX_INLINE Floats get(const float* from, int64_t count) {
  return count == kLanes ? load(from) : load_first(from, count);
}

// Call `visit(done, offset, count)` for each run of `axis` that its innermost stride spans.
template <class Visit>
PLAX_INLINE void for_runs(const Axis& axis, int64_t first, int64_t count, Visit visit) {
  if (axis.is_regular()) return visit(0, first * axis.stride(), count);
  // The next digit is counted along, as finding an offset takes a division for each.
  const Factor inner = axis.factors.back(), outer = axis.factors[axis.factors.size() - 2];
  int64_t phase = first % inner.size, digit = first / inner.size % outer.size;
  int64_t start = axis.offset(first - phase);
  for (int64_t done = 0; done < count; phase = 0) {
    const int64_t run = std::min(count - done, inner.size - phase);
    visit(done, start + phase * inner.stride, run);
    done += run;
    start += outer.stride;
    if (++digit == outer.size && done < count) digit = 0, start = axis.offset(first + done);
  }
}

// Call `visit(row, column, offset, rows, columns)` for each regular rectangle of a block.
template <class Visit>
PLAX_INLINE void for_rectangles(const View& view, const Block& block, Visit visit) {
  const int64_t matrix = view.start + view.matrices.offset(block.matrix);
  for_runs(view.rows, block.row, block.rows, [&](int64_t row, int64_t down, int64_t rows) {
    for_runs(view.columns, block.column, block.columns,
             [&](int64_t column, int64_t across, int64_t columns) {
               visit(row, column, matrix + down + across, rows, columns);
             });
  });
}

// Call `visit(column, count)` for vectors that cover a row, of which the last two may overlap.
template <class Visit>
PLAX_INLINE void for_vectors(int64_t columns, Visit visit) {
  int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes) visit(column, kLanes);
  if (column == columns) return;
  // A whole vector that overlaps the one before is quicker than part of one.
  column > 0 ? visit(columns - kLanes, kLanes) : visit(0, columns);
}

// Copy `lines` runs of `length` elements to `length` runs of `lines`, a square at a time.
template <class From, class To>
void copy_transposing(const typename From::Stored* from, int64_t from_pitch,
                      typename To::Stored* to, int64_t to_pitch, int64_t lines, int64_t length) {
  for (int64_t line = 0; line < lines; line += kLanes) {
    for (int64_t along = 0; along < length; along += kLanes) {
      const int64_t height = std::min<int64_t>(kLanes, lines - line);
      const int64_t width = std::min<int64_t>(kLanes, length - along);
      const auto* source = from + line * from_pitch + along;
      auto* target = to + along * to_pitch + line;
      if (height == kLanes && width == kLanes) {
        Floats square[kLanes];
  PLAX_UNROLL for (int i = 0; i < kLanes; ++i, source = hidden(source + from_pitch)) {
          square[i] = gather<From>(source, 1, kLanes);
        }
        transpose(square);
        PLAX_UNROLL for (int i = 0; i < kLanes; ++i, target = hidden(target + to_pitch)) {
          scatter<To>(target, 1, square[i], kLanes);
        }
      } else {
        Floats square[kLanes];
        PLAX_UNROLL for (int i = 0; i < kLanes; ++i, source = hidden(source + from_pitch)) {
          square[i] = i < height ? gather<From>(source, 1, width) : Floats{};
        }
        transpose(square);
        PLAX_UNROLL for (int i = 0; i < kLanes; ++i, target = hidden(target + to_pitch)) {
          if (i < width) scatter<To>(target, 1, square[i], height);
        }
      }
    }
  }
}

// With a short stride that it knows, the compiler reads whole vectors and shuffles them.
template <int kStride>
void copy_strided(const uint32_t* __restrict from, uint32_t* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = from[i * kStride];
}

// A row of words that do not lie together, such as one coordinate of many points.
void read_words(const uint32_t* from, int64_t stride, int64_t count, uint32_t* to) {
  if (stride == 2) return copy_strided<2>(from, to, count);
  if (stride == 3) return copy_strided<3>(from, to, count);
  if (stride == 4) return copy_strided<4>(from, to, count);
  for (int64_t i = 0; i < count; ++i) to[i] = from[i * stride];
}

template <class Format>
void read_rectangle(const typename Format::Stored* from, int64_t down, int64_t across, int64_t rows,
                    int64_t columns, float* to, int64_t pitch) {
  if (down == columns * across && pitch == columns) columns *= std::exchange(rows, 1);
  if (down == 0 && rows > 1 && (sizeof *from < sizeof(float) || across > 1)) {
    // A row that takes work to read is read once.
    read_rectangle<Format>(from, 0, across, 1, columns, to, pitch);
    return read_rectangle<WordFormat>(reinterpret_cast<uint32_t*>(to), 0, 1, rows - 1, columns, to + pitch, pitch);
  }
  const auto by_rows = [&](int64_t stride) {
    for (int64_t row = 0; row < rows; ++row) {
      for_vectors(columns, [&](int64_t column, int64_t count) {
        const Floats x = gather<Format>(from + row * down + column * stride, stride, count);
        put(to + row * pitch + column, x, count);
      });
    }
  };
  if (across == 1) return by_rows(1);
  if (across == 0) return by_rows(0);
  if (down == 1 && rows >= kLanes / 4) {
    return copy_transposing<Format, WordFormat>(from, across, reinterpret_cast<uint32_t*>(to), pitch, columns, rows);
  }
  if constexpr (std::is_same_v<Format, WordFormat>) {
    for (int64_t row = 0; row < rows; ++row) {
      read_words(from + row * down, across, columns, reinterpret_cast<uint32_t*>(to + row * pitch));
    }
  } else {
    by_rows(across);
  }
}

template <class Format>
void write_rectangle(typename Format::Stored* to, int64_t down, int64_t across, int64_t rows,
                     int64_t columns, const float* from, int64_t pitch) {
  if (down == columns * across && pitch == columns) columns *= std::exchange(rows, 1);
  const auto by_rows = [&](int64_t stride) {
    for (int64_t row = 0; row < rows; ++row) {
      for_vectors(columns, [&](int64_t column, int64_t count) {
        const Floats x = get(from + row * pitch + column, count);
        scatter<Format>(to + row * down + column * stride, stride, x, count);
      });
    }
  };
  if (across == 1) return by_rows(1);
  if (down == 1 && rows >= kLanes / 4) {
    return copy_transposing<WordFormat, Format>(reinterpret_cast<const uint32_t*>(from), pitch, to, across, rows, columns);
  }
  if constexpr (std::is_same_v<Format, WordFormat>) {
    const auto* words = reinterpret_cast<const uint32_t*>(from);
    for (int64_t row = 0; row < rows; ++row, words += pitch, to += down) {
      _Pragma("GCC unroll 4") for (int64_t column = 0; column < columns; ++column) to[column * across] = words[column];
    }
  } else {
    by_rows(across);
  }
}

// Whether a block is of a stack of small matrices, whose rows lie together or repeat one element.
bool has_short_runs(const View& view, const Block& block) {
  const int64_t across = view.columns.stride();
  const bool has_vectors = view.columns.is_regular() && (across == 0 || across == 1);
  return !view.rows.is_regular() && has_vectors && block.columns <= 4 * kLanes;
}

// As `read_rectangle` for each run of rows, which is too short to repay a call.
template <class Format, int kAcross>
void read_short_runs(const View& view, const Block& block, float* to, int64_t pitch) {
  const auto* first = static_cast<const typename Format::Stored*>(view.array) +
                      view.offset({block.matrix, 0, 1, block.column, 1});
  const int64_t down = view.rows.stride(), columns = block.columns;
  for_runs(view.rows, block.row, block.rows, [=](int64_t top, int64_t offset, int64_t rows) __attribute__((always_inline)) {
    for_vectors(columns, [=](int64_t column, int64_t count) __attribute__((always_inline)) {
      const auto* from = first + offset + column * kAcross;
      float* target = to + top * pitch + column;
      if (down == 0) {
        const Floats x = gather<Format>(from, kAcross, count);
        for (int64_t row = 0; row < rows; ++row) put(target + row * pitch, x, count);
      } else {
        for (int64_t row = 0; row < rows; ++row) {
          put(target + row * pitch, gather<Format>(from + row * down, kAcross, count), count);
        }
      }
    });
  });
}

void read_positions(const View& view, const Block& block, float* to, int64_t pitch) {
  const int64_t down = view.rows.stride(), across = view.columns.stride();
  const Words steps = as<Words>(lane_numbers()) * static_cast<uint32_t>(across);
  for_rectangles(
      view, block, [&](int64_t top, int64_t left, int64_t offset, int64_t rows, int64_t columns) {
        for (int64_t row = 0; row < rows; ++row) {
          for_vectors(columns, [&](int64_t column, int64_t count) {
            const auto first = static_cast<uint32_t>(offset + row * down + column * across);
            put(to + (top + row) * pitch + left + column, as<Floats>(steps + first), count);
          });
        }
      });
}

}  // namespace

View View::read_from(Plan& plan, const Call& call) {
  const auto element = static_cast<Element>(plan.number());
  const int64_t position = plan.number();
  int64_t start = plan.number();
  for (const Shift& shift : plan.list<Shift>()) {
    const int64_t index = *static_cast<const int32_t*>(call.array(shift.operand));
    start += std::clamp<int64_t>(index, 0, shift.limit) * shift.stride;
  }
  void* array = element == Element::kPosition ? nullptr : call.array(position);
  // A braced list is evaluated in order.
  return {element, array, start, {plan.list<Factor>()}, {plan.list<Factor>()}, {plan.list<Factor>()}};
}

void View::read(const Block& block, float* to, int64_t pitch) const {
  if (element == Element::kPosition) return read_positions(*this, block, to, pitch);
  with_format(element, [&]<class Format>(Format) {
    if (has_short_runs(*this, block)) {
      const auto read = columns.stride() == 0 ? read_short_runs<Format, 0> : read_short_runs<Format, 1>;
      return read(*this, block, to, pitch);
    }
    const auto* from = static_cast<const typename Format::Stored*>(array);
    for_rectangles(*this, block,
                   [&](int64_t row, int64_t column, int64_t at, int64_t height, int64_t width) {
                     read_rectangle<Format>(from + at, rows.stride(), columns.stride(), height,
                                            width, to + row * pitch + column, pitch);
                   });
  });
}

void View::write(const Block& block, const float* from, int64_t pitch) const {
  with_format(element, [&]<class Format>(Format) {
    auto* to = static_cast<typename Format::Stored*>(array);
    for_rectangles(*this, block,
                   [&](int64_t row, int64_t column, int64_t at, int64_t height, int64_t width) {
                     write_rectangle<Format>(to + at, rows.stride(), columns.stride(), height,
                                             width, from + row * pitch + column, pitch);
                   });
  });
}

}  // namespace plax

