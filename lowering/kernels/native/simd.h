// The widest vectors of the processor that this copy of the library is compiled for.
//
// They are the compiler's own vector types, so one source serves AVX2, AVX-512 and NEON. Only what
// those types cannot say has a form for each.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "The kernels need AVX2 or NEON."
#endif

// With a sanitizer's checks in every copy, unrolled code would take minutes to compile.
#if defined(PLAX_SANITIZED)
#define PLAX_INLINE inline
#define PLAX_UNROLL
#else
#define PLAX_INLINE inline __attribute__((always_inline))
// For a short loop over an array of vectors, which stays in registers only if it is unrolled.
#define PLAX_UNROLL _Pragma("GCC unroll 32")
#endif

namespace plax {

#if defined(__AVX512F__)
inline constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8, kRegisters = 16;
#else
inline constexpr int kLanes = 4, kRegisters = 32;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
using Bytes = int8_t __attribute__((vector_size(kLanes)));

constexpr int64_t divide_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }
constexpr int64_t round_up(int64_t n, int64_t unit) { return divide_up(n, unit) * unit; }

// The same bits, as another kind of vector.
template <class To, class From>
PLAX_INLINE To as(From x) {
  return std::bit_cast<To>(x);
}

// The same numbers, as another kind of vector.
template <class To, class From>
PLAX_INLINE To convert(From x) {
  return __builtin_convertvector(x, To);
}

// Subtracting zero keeps the sign of a zero, which adding would not.
PLAX_INLINE Floats splat(float x) { return x - Floats{}; }

PLAX_INLINE Ints lane_numbers() {
  Ints numbers{};
  PLAX_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

template <class Vector = Floats>
PLAX_INLINE Vector load(const void* from) {
  Vector x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class Vector>
PLAX_INLINE void store(void* to, Vector x) {
  std::memcpy(to, &x, sizeof x);
}

// The first `count` lanes, from 0 to all, and zeros after them. No other memory is touched.
// A sanitizer sees no masked instruction, so a build with one copies instead.
PLAX_INLINE Floats load_first(const float* from, int64_t count) {
#if defined(__AVX512F__) && !defined(PLAX_SANITIZED)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), from);
#elif defined(__AVX2__) && !defined(PLAX_SANITIZED)
  return _mm256_maskload_ps(from, as<__m256i>(lane_numbers() < static_cast<int32_t>(count)));
#else
  Floats x{};
  std::memcpy(&x, from, sizeof(float) * count);
  return x;
#endif
}

PLAX_INLINE void store_first(float* to, Floats x, int64_t count) {
#if defined(__AVX512F__) && !defined(PLAX_SANITIZED)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1u << count) - 1), x);
#elif defined(__AVX2__) && !defined(PLAX_SANITIZED)
  _mm256_maskstore_ps(to, as<__m256i>(lane_numbers() < static_cast<int32_t>(count)), x);
#else
  std::memcpy(to, &x, sizeof(float) * count);
#endif
}

// a * b + c, rounded once. The compiler is told to contract nothing by itself.
PLAX_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return vfmaq_f32(c, a, b);
#endif
}

// The greater of two, or NaN if either is.
PLAX_INLINE Floats maximum(Floats a, Floats b) {
  const Floats greater = a > b ? a : b;
  return a != a ? a : greater;
}

PLAX_INLINE Floats minimum(Floats a, Floats b) {
  const Floats lesser = a < b ? a : b;
  return a != a ? a : lesser;
}

// As `maximum` and `minimum`, with -0 below 0.
PLAX_INLINE Floats greater(Floats a, Floats b) {
  return a == b ? as<Floats>(as<Words>(a) & as<Words>(b)) : maximum(a, b);
}

PLAX_INLINE Floats lesser(Floats a, Floats b) {
  return a == b ? as<Floats>(as<Words>(a) | as<Words>(b)) : minimum(a, b);
}

PLAX_INLINE Floats square_root(Floats x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  return vsqrtq_f32(x);
#endif
}

// x * 2**n, for a whole number `n` from -250 to 250.
PLAX_INLINE Floats times_power_of_two(Floats x, Floats n) {
#if defined(__AVX512F__)
  return _mm512_maskz_scalef_ps(0xffff, x, n);
#else
  // Each half is in range. The low bits of the sum are `n` as an integer.
  const Ints whole = as<Ints>(as<Words>(n + 0x1.8p23f) << 16) >> 16, half = whole >> 1;
  const auto power = [](Ints k) { return as<Floats>(as<Words>(k + 127) << 23); };
  return x * power(half) * power(whole - half);
#endif
}

// `x`, with each lane exchanged for the one `kDistance` away.
template <int kDistance>
PLAX_INLINE Floats exchange_lanes(Floats x) {
  Floats y{};
  PLAX_UNROLL for (int lane = 0; lane < kLanes; ++lane) y[lane] = x[lane ^ kDistance];
  return y;
}

// All lanes of `x` combined, pairwise, by a function of two vectors.
template <int kDistance = kLanes / 2, class Combine>
PLAX_INLINE float fold_lanes(Floats x, Combine combine) {
  if constexpr (kDistance == 0) {
    return x[0];
  } else {
    return fold_lanes<kDistance / 2>(combine(x, exchange_lanes<kDistance>(x)), combine);
  }
}

// Lanes of `a`, and of `b` as if it came after: for each lane, the one that `source` gives.
template <class Source>
PLAX_INLINE Floats shuffle(Floats a, Floats b, Source source) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, source(kLane)...);
  }(std::make_integer_sequence<int, kLanes>{});
}

// Within each four lanes, the lower or the upper two of `a` and of `b`, `kRun` of each in turn.
template <int kRun, int kHalf>
PLAX_INLINE Floats interleave(Floats a, Floats b) {
  return shuffle(a, b, [](int lane) {
    return lane / 4 * 4 + 2 * kHalf + (kRun == 1 ? lane % 4 / 2 : lane % 2) + lane / kRun % 2 * kLanes;
  });
}

// The even or the odd fours of lanes of `a`, and then those of `b`.
template <int kParity>
PLAX_INLINE Floats alternate_fours(Floats a, Floats b) {
  return shuffle(a, b, [](int lane) { return lane / 4 * 8 + 4 * kParity + lane % 4; });
}

// Transpose a square of vectors: each square of four by four in it, and then the places of those.
PLAX_INLINE void transpose(Floats (&square)[kLanes]) {
  PLAX_UNROLL for (int row = 0; row < kLanes; row += 4) {
    Floats* x = square + row;
    const Floats a = interleave<1, 0>(x[0], x[1]), b = interleave<1, 0>(x[2], x[3]);
    const Floats c = interleave<1, 1>(x[0], x[1]), d = interleave<1, 1>(x[2], x[3]);
    x[0] = interleave<2, 0>(a, b), x[1] = interleave<2, 1>(a, b);
    x[2] = interleave<2, 0>(c, d), x[3] = interleave<2, 1>(c, d);
  }
  PLAX_UNROLL for (int round = 4; round < kLanes; round *= 2) {
    Floats mixed[kLanes];
    PLAX_UNROLL for (int row = 0; row < kLanes / 2; ++row) {
      const Floats a = square[row / 4 * 8 + row % 4], b = square[row / 4 * 8 + row % 4 + 4];
      mixed[row] = alternate_fours<0>(a, b), mixed[row + kLanes / 2] = alternate_fours<1>(a, b);
    }
    PLAX_UNROLL for (int row = 0; row < kLanes; ++row) square[row] = mixed[row];
  }
}

// `x`, of which the compiler then knows nothing. Given a stride, it would otherwise find a row's
// address by adding to that of the row before, or keep so many addresses that they spill.
template <class T>
PLAX_INLINE T hidden(T x) {
  asm("" : "+r"(x));
  return x;
}

PLAX_INLINE Floats from_bfloat16(Halves x) { return as<Floats>(convert<Words>(x) << 16); }

// To the nearest, with ties to even. A NaN stays one.
PLAX_INLINE Halves to_bfloat16(Floats x) {
  const Words bits = as<Words>(x), rounded = bits + 0x7fff + (bits >> 16 & 1);
  return convert<Halves>((x != x ? bits | 0x400000 : rounded) >> 16);
}

PLAX_INLINE Floats from_float16(Halves x) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, as<__m256i>(x));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(as<__m128i>(x));
#else
  return vcvt_f32_f16(vreinterpret_f16_u16(x));
#endif
}

PLAX_INLINE Halves to_float16(Floats x) {
#if defined(__AVX512F__)
  return as<Halves>(_mm512_maskz_cvtps_ph(0xffff, x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
  return as<Halves>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#else
  return vreinterpret_u16_f16(vcvt_f16_f32(x));
#endif
}

}  // namespace plax
