// The wgmma instruction for each N; use it through ptx_sm90a.cuh. An asm statement must spell out
// its operands and number them in a string literal, which only a macro can do.
#pragma once

#include "common/ptx.cuh"

namespace archwheel {

template <int N>
struct WgmmaShape;

// clang-format off
#define ARCHWHEEL_TILE(i) "+f"(sum[i][0]), "+f"(sum[i][1]), "+f"(sum[i][2]), "+f"(sum[i][3])

#define ARCHWHEEL_NAMES_8 "%0, %1, %2, %3"
#define ARCHWHEEL_NAMES_16 ARCHWHEEL_NAMES_8 ", %4, %5, %6, %7"
#define ARCHWHEEL_NAMES_24 ARCHWHEEL_NAMES_16 ", %8, %9, %10, %11"
#define ARCHWHEEL_NAMES_32 ARCHWHEEL_NAMES_24 ", %12, %13, %14, %15"
#define ARCHWHEEL_NAMES_40 ARCHWHEEL_NAMES_32 ", %16, %17, %18, %19"
#define ARCHWHEEL_NAMES_48 ARCHWHEEL_NAMES_40 ", %20, %21, %22, %23"
#define ARCHWHEEL_NAMES_56 ARCHWHEEL_NAMES_48 ", %24, %25, %26, %27"
#define ARCHWHEEL_NAMES_64 ARCHWHEEL_NAMES_56 ", %28, %29, %30, %31"
#define ARCHWHEEL_NAMES_80 ARCHWHEEL_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define ARCHWHEEL_NAMES_96 ARCHWHEEL_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define ARCHWHEEL_NAMES_112 ARCHWHEEL_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define ARCHWHEEL_NAMES_128 ARCHWHEEL_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define ARCHWHEEL_NAMES_144 ARCHWHEEL_NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define ARCHWHEEL_NAMES_160 ARCHWHEEL_NAMES_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define ARCHWHEEL_NAMES_176 ARCHWHEEL_NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define ARCHWHEEL_NAMES_192 ARCHWHEEL_NAMES_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define ARCHWHEEL_NAMES_208 ARCHWHEEL_NAMES_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define ARCHWHEEL_NAMES_224 ARCHWHEEL_NAMES_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define ARCHWHEEL_NAMES_240 ARCHWHEEL_NAMES_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define ARCHWHEEL_NAMES_256 ARCHWHEEL_NAMES_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define ARCHWHEEL_SUMS_8 ARCHWHEEL_TILE(0)
#define ARCHWHEEL_SUMS_16 ARCHWHEEL_SUMS_8, ARCHWHEEL_TILE(1)
#define ARCHWHEEL_SUMS_24 ARCHWHEEL_SUMS_16, ARCHWHEEL_TILE(2)
#define ARCHWHEEL_SUMS_32 ARCHWHEEL_SUMS_24, ARCHWHEEL_TILE(3)
#define ARCHWHEEL_SUMS_40 ARCHWHEEL_SUMS_32, ARCHWHEEL_TILE(4)
#define ARCHWHEEL_SUMS_48 ARCHWHEEL_SUMS_40, ARCHWHEEL_TILE(5)
#define ARCHWHEEL_SUMS_56 ARCHWHEEL_SUMS_48, ARCHWHEEL_TILE(6)
#define ARCHWHEEL_SUMS_64 ARCHWHEEL_SUMS_56, ARCHWHEEL_TILE(7)
#define ARCHWHEEL_SUMS_80 ARCHWHEEL_SUMS_64, ARCHWHEEL_TILE(8), ARCHWHEEL_TILE(9)
#define ARCHWHEEL_SUMS_96 ARCHWHEEL_SUMS_80, ARCHWHEEL_TILE(10), ARCHWHEEL_TILE(11)
#define ARCHWHEEL_SUMS_112 ARCHWHEEL_SUMS_96, ARCHWHEEL_TILE(12), ARCHWHEEL_TILE(13)
#define ARCHWHEEL_SUMS_128 ARCHWHEEL_SUMS_112, ARCHWHEEL_TILE(14), ARCHWHEEL_TILE(15)
#define ARCHWHEEL_SUMS_144 ARCHWHEEL_SUMS_128, ARCHWHEEL_TILE(16), ARCHWHEEL_TILE(17)
#define ARCHWHEEL_SUMS_160 ARCHWHEEL_SUMS_144, ARCHWHEEL_TILE(18), ARCHWHEEL_TILE(19)
#define ARCHWHEEL_SUMS_176 ARCHWHEEL_SUMS_160, ARCHWHEEL_TILE(20), ARCHWHEEL_TILE(21)
#define ARCHWHEEL_SUMS_192 ARCHWHEEL_SUMS_176, ARCHWHEEL_TILE(22), ARCHWHEEL_TILE(23)
#define ARCHWHEEL_SUMS_208 ARCHWHEEL_SUMS_192, ARCHWHEEL_TILE(24), ARCHWHEEL_TILE(25)
#define ARCHWHEEL_SUMS_224 ARCHWHEEL_SUMS_208, ARCHWHEEL_TILE(26), ARCHWHEEL_TILE(27)
#define ARCHWHEEL_SUMS_240 ARCHWHEEL_SUMS_224, ARCHWHEEL_TILE(28), ARCHWHEEL_TILE(29)
#define ARCHWHEEL_SUMS_256 ARCHWHEEL_SUMS_240, ARCHWHEEL_TILE(30), ARCHWHEEL_TILE(31)

#define ARCHWHEEL_TYPED_WGMMA(N, TYPES, ADD, OPERANDS, ...)                                 \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %" #ADD ", 0;"                           \
               "wgmma.mma_async.sync.aligned.m64n" #N TYPES                                 \
               " {" ARCHWHEEL_NAMES_##N "}, " OPERANDS "; }"                                \
               : ARCHWHEEL_SUMS_##N : "r"(int{accumulate}), "l"(b), "n"(TransposeB), __VA_ARGS__)

#define ARCHWHEEL_WGMMA(N, ...)                                                             \
  if constexpr (std::is_same_v<T, Bfloat16>)                                                \
    ARCHWHEEL_TYPED_WGMMA(N, "k16.f32.bf16.bf16", __VA_ARGS__);                             \
  else ARCHWHEEL_TYPED_WGMMA(N, "k16.f32.f16.f16", __VA_ARGS__)

// After N come the numbers of the seven operands that follow the N / 2 sums.
#define ARCHWHEEL_DEFINE_WGMMA(N, ADD, B, TRANSPOSE, A0, A1, A2, A3)                        \
  template <>                                                                               \
  struct WgmmaShape<N> {                                                                    \
    template <class T, int TransposeB>                                                      \
    __device__ static void run(float (&sum)[N / 8][4], uint64_t a, uint64_t b,              \
                               bool accumulate) {                                           \
      ARCHWHEEL_WGMMA(N, ADD, "%" #A0 ", %" #B ", add, 1, 1, 0, %" #TRANSPOSE, "l"(a));     \
    }                                                                                       \
    template <class T, int TransposeB>                                                      \
    __device__ static void run(float (&sum)[N / 8][4], const uint32_t (&a)[4], uint64_t b,  \
                               bool accumulate) {                                           \
      ARCHWHEEL_WGMMA(N, ADD,                                                               \
                      "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", add, 1, 1, %"     \
                      #TRANSPOSE, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));              \
    }                                                                                       \
    template <int TransposeB = 0>                                                           \
    __device__ static void run_float8(float (&sum)[N / 8][4], const uint32_t (&a)[4],       \
                                      uint64_t b, bool accumulate) {                        \
      ARCHWHEEL_TYPED_WGMMA(N, "k32.f32.e5m2.e4m3", ADD,                                    \
                            "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}, %" #B ", add, 1, 1", \
                            "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                    \
    }                                                                                       \
  };

ARCHWHEEL_DEFINE_WGMMA(8, 4, 5, 6, 7, 8, 9, 10)
ARCHWHEEL_DEFINE_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
ARCHWHEEL_DEFINE_WGMMA(24, 12, 13, 14, 15, 16, 17, 18)
ARCHWHEEL_DEFINE_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
ARCHWHEEL_DEFINE_WGMMA(40, 20, 21, 22, 23, 24, 25, 26)
ARCHWHEEL_DEFINE_WGMMA(48, 24, 25, 26, 27, 28, 29, 30)
ARCHWHEEL_DEFINE_WGMMA(56, 28, 29, 30, 31, 32, 33, 34)
ARCHWHEEL_DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
ARCHWHEEL_DEFINE_WGMMA(80, 40, 41, 42, 43, 44, 45, 46)
ARCHWHEEL_DEFINE_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
ARCHWHEEL_DEFINE_WGMMA(112, 56, 57, 58, 59, 60, 61, 62)
ARCHWHEEL_DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
ARCHWHEEL_DEFINE_WGMMA(144, 72, 73, 74, 75, 76, 77, 78)
ARCHWHEEL_DEFINE_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
ARCHWHEEL_DEFINE_WGMMA(176, 88, 89, 90, 91, 92, 93, 94)
ARCHWHEEL_DEFINE_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
ARCHWHEEL_DEFINE_WGMMA(208, 104, 105, 106, 107, 108, 109, 110)
ARCHWHEEL_DEFINE_WGMMA(224, 112, 113, 114, 115, 116, 117, 118)
ARCHWHEEL_DEFINE_WGMMA(240, 120, 121, 122, 123, 124, 125, 126)
ARCHWHEEL_DEFINE_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

}  // namespace archwheel
