// A warp finds the experts of one token.
#pragma once

#include "mxfp4_moe/arithmetic.cuh"

namespace archwheel::mxfp4_moe {

inline constexpr int kNoExpert = -1;

struct alignas(8) Choice {
  int expert;
  float weight;
};

__device__ inline int64_t element_index(const TokenMatrix& matrix, int token, int column) {
  return token * matrix.row_stride + column * matrix.column_stride;
}

__device__ inline uint32_t load_score_bits(const Routing& routing, int token, int column) {
  return load_float_bits(routing.scores.data, element_index(routing.scores, token, column),
                         routing.score_dtype);
}

// Keys sort as the logits do, and none is 0. Adding zero merges the zeros and puts NaN on top.
__device__ inline uint32_t key_of_logit(float logit) {
  const uint32_t bits = __float_as_uint(__fadd_rn(logit, 0));
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

__device__ inline float logit_of_key(uint32_t key) {
  return __uint_as_float(key >> 31 ? key & 0x7fffffff : ~key);
}

__device__ inline Choice read_given_choice(const Routing& routing, int token, int choice) {
  const int64_t index = element_index(routing.ids, token, choice);
  const int64_t id = routing.ids_are_int64
                         ? __ldcg(static_cast<const long long*>(routing.ids.data) + index)
                         : __ldcg(static_cast<const int*>(routing.ids.data) + index);
  return {id >= 0 && id < routing.experts ? static_cast<int>(id) : kNoExpert,
          float_from_bits(load_score_bits(routing, token, choice), routing.score_dtype)};
}

// Each round takes the best logit that sorts after the previous round's; ties go to the lower id.
// Lane i returns choice i, with the logit in place of the weight.
__device__ inline Choice find_top_logits(const Routing& routing, int token) {
  constexpr int kHeld = 4;  // logits that a lane keeps in registers; it reads any others again
  const int lane = lane_index();
  const auto key_of_bits = [&](uint32_t bits) {
    return key_of_logit(float_from_bits(bits, routing.score_dtype));
  };
  uint32_t held[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    held[i] = load_score_bits(routing, token, min(lane + i * kWarpSize, routing.experts - 1));
  }
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    held[i] = lane + i * kWarpSize < routing.experts ? key_of_bits(held[i]) : 0;
  }

  Choice mine = {kNoExpert, -INFINITY};
  uint32_t taken_key = UINT32_MAX;
  int taken_expert = kNoExpert;
#pragma unroll 1
  for (int round = 0; round < routing.top_k; ++round) {
    uint32_t best_key = 0;
    int best_expert = kMaxExperts;
    const auto consider = [&](uint32_t key, int expert) {
      const bool is_left = key < taken_key || (key == taken_key && expert > taken_expert);
      if (is_left && key > best_key) best_key = key, best_expert = expert;
    };
#pragma unroll
    for (int i = 0; i < kHeld; ++i) consider(held[i], lane + i * kWarpSize);
#pragma unroll 1
    for (int expert = lane + kHeld * kWarpSize; expert < routing.experts; expert += kWarpSize) {
      consider(key_of_bits(load_score_bits(routing, token, expert)), expert);
    }
    taken_key = __reduce_max_sync(kAllLanes, best_key);
    taken_expert = __reduce_min_sync(kAllLanes, best_key == taken_key ? best_expert : kMaxExperts);
    if (lane == round) mine = {taken_expert, logit_of_key(taken_key)};
  }
  return mine;
}

// Lane i returns the token's choice i; lanes from top_k on return no expert.
__device__ inline Choice route_token(const Routing& routing, int token) {
  if (routing.ids.data != nullptr) {
    return lane_index() < routing.top_k ? read_given_choice(routing, token, lane_index())
                                        : Choice{kNoExpert, 0};
  }
  const Choice top = find_top_logits(routing, token);
  const float share = fast_exp2((top.weight - __shfl_sync(kAllLanes, top.weight, 0)) * kLog2E);
  float total = share;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    total += __shfl_xor_sync(kAllLanes, total, distance);
  }
  return {top.expert, share * fast_reciprocal(total)};
}

}  // namespace archwheel::mxfp4_moe
