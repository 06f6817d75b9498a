// Holds the model against CUTLASS's account of the same instruction. For each fault, from none on,
// it prints how many places of the layouts differ, and how many sums of a random product.
#include <algorithm>
#include <cstdio>
#include <cute/tensor.hpp>
// After the above, which it does not include.
#include <cute/atom/mma_traits_sm120.hpp>
#include <random>

#include "instruction.h"

using namespace sm120_model;
using Code = cutlass::float_e2m1_t;
using Value = cutlass::float_e4m3_t;
using Scale = cutlass::float_ue8m0_t;
using Mma = cute::SM120::BLOCKSCALED::SM120_16x8x32_TN_VS<Code, Value, float, Scale, kK>;
using Traits = cute::MMA_Traits<Mma>;

// CUTLASS numbers each matrix by columns, and has B as N by K.
int a_index(int lane, int i) { return Traits::ALayout{}(lane, i); }
int b_index(int lane, int i) { return Traits::BLayout{}(lane, i); }
int sum_index(int lane, int i) { return Traits::CLayout{}(lane, i); }
int scaled_row(int lane) { return Traits::SFALayout{}(lane, 0); }
int scaled_column(int lane) { return Traits::SFBLayout{}(lane, 0); }

int wrong_places(Layout model) {
  int wrong = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 16; ++i) {
      const Place a = model.a(lane, i), b = model.b(lane, i % 8), sum = model.sum(lane, i % 4);
      wrong += a.row + kM * a.column != a_index(lane, i);
      wrong += b.column + kN * b.row != b_index(lane, i % 8);
      wrong += sum.row + kM * sum.column != sum_index(lane, i % 4);
    }
  }
  for (int row = 0; row < kM; ++row) wrong += scaled_row(model.a_scale_lane(row)) != row;
  for (int n = 0; n < kN; ++n) wrong += scaled_column(model.b_scale_lane(n)) != n;
  return wrong;
}

int wrong_sums(Layout model) {
  std::mt19937 random(0);
  uint8_t a[kM * kK], b[kN * kK], a_scales[kM], b_scales[kN];
  for (auto& code : a) code = random() % 16;
  for (int i = 0; i < kN * kK; ++i) b[i] = i % 128 == 127 ? 0 : i;  // all but NaN
  std::shuffle(std::begin(b), std::end(b), random);
  for (auto& scale : a_scales) scale = 100 + random() % 50;
  for (auto& scale : b_scales) scale = 100 + random() % 50;

  Operands warp[kLanes] = {};
  for (int lane = 0; lane < kLanes; ++lane) {
    Operands& own = warp[lane];
    for (int i = 0; i < 16; ++i) own.a[i / 4] |= uint32_t{a[a_index(lane, i)]} << (i % 4 * 8);
    for (int i = 0; i < 8; ++i) own.b[i / 4] |= uint32_t{b[b_index(lane, i)]} << (i % 4 * 8);
    cute::SM120::BLOCKSCALED::fp4_shift_A(Mma{}, cute::make_tensor(&own.a[0], cute::Int<4>{}));
    own.a_scale = a_scales[scaled_row(lane)];
    own.b_scale = b_scales[scaled_column(lane)];
  }

  int wrong = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const Sums sums = product(warp, lane, model);
    for (int i = 0; i < 4; ++i) {
      const int m = sum_index(lane, i) % kM, n = sum_index(lane, i) / kM;
      float sum = 0;
      for (int k = 0; k < kK; ++k) {
        sum += float(Code::bitcast(a[m + kM * k])) * float(Value::bitcast(b[n + kN * k]));
      }
      const float scale = float(Scale::bitcast(a_scales[m])) * float(Scale::bitcast(b_scales[n]));
      wrong += sums.values[i] != sum * scale;
    }
  }
  return wrong;
}

int main() {
  for (int fault = 0; fault < static_cast<int>(Fault::kEnd); ++fault) {
    const Layout model = {static_cast<Fault>(fault)};
    std::printf("%d %d\n", wrong_places(model), wrong_sums(model));
  }
}
