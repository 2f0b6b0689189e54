#include "steps.h"

#include "functions.h"

namespace plax {
namespace {

// In the order of `Code` in tiles/nodes.py. A code is followed by the slots that it reads.
enum class Code : int64_t {
  kLoad,
  kStore,
  kAdd,
  kSubtract,
  kSubtractFrom,
  kMultiply,
  kDivide,
  kDivideInto,
  kSquare,
  kMaximum,
  kMinimum,
  kEqual,
  kLess,
  kGreater,
  kAtMost,
  kAtLeast,
  kAnd,
  kOr,
  kXor,
  kChoose,      // by the accumulator, between two slots
  kKeepIf,      // the accumulator where a mask is set, and else a slot
  kKeepUnless,  // the other way round
  kAddIntegers,
  kSubtractIntegers,
  kMultiplyIntegers,
  kEqualIntegers,
  kLessIntegers,
  kGreaterIntegers,
  kShiftLeft,
  kShiftRight,
  kFunction,  // followed by the number of a `Function`
  kPower,
  kPrefetch,  // the same batch of the slot's next tile
  kThreefry,  // followed by two keys, the first counter, and the slot of the second result
};

constexpr int kLineLanes = 64 / sizeof(float);

struct Operand {
  float* first;

  PLAX_INLINE Floats operator[](int i) const { return load(first + i * kLanes); }
};

PLAX_INLINE Floats blend(Floats mask, Floats set, Floats clear) {
  return as<Ints>(mask) < 0 ? set : clear;
}

PLAX_INLINE bool has_reciprocal(const Slot& slot) {
  if (slot.indexing != Indexing::kUniform) return false;
  const float size = __builtin_fabsf(*slot.first);
  return 0x1p-60f < size && size < 0x1p60f;
}

// x / y, correctly rounded, in a third of the time that Intel's divider takes (Brisebarre, Muller
// and Raina, 2004). Zeros, infinities and NaN need no correction, and would be spoilt by one.
PLAX_INLINE Floats divide(Floats x, Floats y, Floats reciprocal) {
  const Floats quotient = x * reciprocal, rest = multiply_add(-quotient, y, x);
  const Floats corrected = multiply_add(rest, reciprocal, quotient);
  return ((corrected < quotient) | (corrected > quotient)) ? corrected : quotient;
}

// The vectors of a batch as an array in memory, for a function that is not inlined.
template <int kBatch>
struct Spilled {
  Floats vectors[kBatch];

  template <class Source>
  PLAX_INLINE explicit Spilled(const Source& source) {
    PLAX_UNROLL for (int i = 0; i < kBatch; ++i) vectors[i] = source[i];
  }
};

// Run whole batches from `position` on while they fit before `end`, and return where that stops.
template <int kBatch>
int64_t run_batches(std::span<const int64_t> program, const Slot* slots, int64_t position,
                    int64_t end, int64_t pitch) {
  for (; position + kBatch * kLanes <= end; position += kBatch * kLanes) {
    const int64_t offsets[] = {0, 0, position, static_cast<uint32_t>(position) % static_cast<uint32_t>(pitch)};
    Floats accumulator[kBatch] = {};
    const int64_t *next = program.data(), *last = next + program.size();

    const auto operand = [&]() __attribute__((always_inline)) {
      const Slot& slot = slots[*next++];
      return Operand{slot.first + offsets[static_cast<int64_t>(slot.indexing)]};
    };
    const auto set = [&](auto value) __attribute__((always_inline)) {
      PLAX_UNROLL for (int i = 0; i < kBatch; ++i) accumulator[i] = as<Floats>(value(i));
    };
    const auto put = [&](const Floats* vectors) __attribute__((always_inline)) {
      float* to = operand().first;
      PLAX_UNROLL for (int i = 0; i < kBatch; ++i) store(to + i * kLanes, vectors[i]);
    };
    // The type of the vectors that `function` takes says how the lanes are to be read.
    const auto binary = [&]<class Vector>(Vector, auto function) __attribute__((always_inline)) {
      const Operand y = operand();
      set([&](int i) { return function(as<Vector>(accumulator[i]), as<Vector>(y[i])); });
    };
    const auto ternary = [&](auto function) __attribute__((always_inline)) {
      const Operand y = operand(), z = operand();
      set([&](int i) { return function(accumulator[i], y[i], z[i]); });
    };

    while (next < last) {
      // clang-format off
      switch (static_cast<Code>(*next++)) {
        case Code::kLoad: binary(Floats{}, [](auto, auto y) { return y; }); break;
        case Code::kStore: put(accumulator); break;
        case Code::kAdd: binary(Floats{}, [](auto x, auto y) { return x + y; }); break;
        case Code::kSubtract: binary(Floats{}, [](auto x, auto y) { return x - y; }); break;
        case Code::kSubtractFrom: binary(Floats{}, [](auto x, auto y) { return y - x; }); break;
        case Code::kMultiply: binary(Floats{}, [](auto x, auto y) { return x * y; }); break;
        case Code::kDivideInto: binary(Floats{}, [](auto x, auto y) { return y / x; }); break;
        case Code::kSquare: set([&](int i) { return accumulator[i] * accumulator[i]; }); break;
        case Code::kMaximum: binary(Floats{}, [](auto x, auto y) { return greater(x, y); }); break;
        case Code::kMinimum: binary(Floats{}, [](auto x, auto y) { return lesser(x, y); }); break;
        case Code::kEqual: binary(Floats{}, [](auto x, auto y) { return x == y; }); break;
        case Code::kLess: binary(Floats{}, [](auto x, auto y) { return x < y; }); break;
        case Code::kGreater: binary(Floats{}, [](auto x, auto y) { return x > y; }); break;
        case Code::kAtMost: binary(Floats{}, [](auto x, auto y) { return x <= y; }); break;
        case Code::kAtLeast: binary(Floats{}, [](auto x, auto y) { return x >= y; }); break;
        case Code::kAnd: binary(Words{}, [](auto x, auto y) { return x & y; }); break;
        case Code::kOr: binary(Words{}, [](auto x, auto y) { return x | y; }); break;
        case Code::kXor: binary(Words{}, [](auto x, auto y) { return x ^ y; }); break;
        case Code::kChoose: ternary([](auto x, auto y, auto z) { return blend(x, y, z); }); break;
        case Code::kKeepIf: ternary([](auto x, auto y, auto z) { return blend(y, x, z); }); break;
        case Code::kKeepUnless: ternary([](auto x, auto y, auto z) { return blend(y, z, x); }); break;
        case Code::kAddIntegers: binary(Words{}, [](auto x, auto y) { return x + y; }); break;
        case Code::kSubtractIntegers: binary(Words{}, [](auto x, auto y) { return x - y; }); break;
        case Code::kMultiplyIntegers: binary(Words{}, [](auto x, auto y) { return x * y; }); break;
        case Code::kEqualIntegers: binary(Ints{}, [](auto x, auto y) { return x == y; }); break;
        case Code::kLessIntegers: binary(Ints{}, [](auto x, auto y) { return x < y; }); break;
        case Code::kGreaterIntegers: binary(Ints{}, [](auto x, auto y) { return x > y; }); break;
        // clang-format on
        case Code::kDivide:
          if (const Slot& slot = slots[*next]; kBatch > 1 && has_reciprocal(slot)) {
            const Floats y = operand()[0], reciprocal = 1 / y;
            set([&](int i) { return divide(accumulator[i], y, reciprocal); });
          } else {
            binary(Floats{}, [](auto x, auto y) { return x / y; });
          }
          break;
        case Code::kShiftLeft:
          binary(Words{}, [](auto x, auto y) { return y < 32 ? x << (y & 31) : Words{}; });
          break;
        case Code::kShiftRight:
          binary(Words{}, [](auto x, auto y) { return y < 32 ? x >> (y & 31) : Words{}; });
          break;
        case Code::kFunction: {
          Spilled<kBatch> x(accumulator);
          apply(static_cast<Function>(*next++), x.vectors, kBatch);
          set([&](int i) { return x.vectors[i]; });
          break;
        }
        case Code::kPrefetch: {
          const float* ahead = operand().first + end;
          PLAX_UNROLL for (int lane = 0; lane < kBatch * kLanes; lane += kLineLanes) {
            __builtin_prefetch(ahead + lane, 0, 2);
          }
          break;
        }
        case Code::kPower: {
          Spilled<kBatch> x(accumulator), y(operand());
          raise(x.vectors, y.vectors, kBatch);
          set([&](int i) { return x.vectors[i]; });
          break;
        }
        case Code::kThreefry: {
          Spilled<kBatch> b(accumulator), key0(operand()), key1(operand()), a(operand());
          encrypt(key0.vectors, key1.vectors, a.vectors, b.vectors, kBatch);
          put(b.vectors);
          set([&](int i) { return a.vectors[i]; });
          break;
        }
        default:
          __builtin_unreachable();
      }
    }
  }
  return position;
}

}  // namespace

void run_steps(std::span<const int64_t> program, const Slot* slots, int64_t count, int64_t pitch) {
  if (program.empty()) return;
  const int64_t end = round_up(count, kLanes);
  int64_t position = run_batches<kBatchVectors>(program, slots, 0, end, pitch);
  if (position < end) position = run_batches<kBatchVectors / 4>(program, slots, position, end, pitch);
  if (position < end) run_batches<1>(program, slots, position, end, pitch);
}

}  // namespace plax
