#pragma once

#include <cstdint>

#include "common/context.h"

namespace archwheel::mxfp4_moe {

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxTopK = 32;
inline constexpr int kMaxPairs = 1 << 24;

// Weights come in tiles of one strip of rows by one block of columns; see ops/packing.py.
inline constexpr int kStripRows = 32;
inline constexpr int kBlockColumns = 32;
inline constexpr int kTileCodeBytes = kStripRows * kBlockColumns / 2;
inline constexpr int kTileBytes = kTileCodeBytes + kStripRows;

// One projection of every expert.
struct Weights {
  const uint8_t* tiles;      // [experts, strips, blocks, kTileBytes]
  const uint8_t* exponents;  // [experts, rows]
  const void* bias;          // [experts, rows]
  Dtype bias_dtype;
  int strips;
  int blocks;
};

// A matrix with one row for each token. Strides are in elements.
struct TokenMatrix {
  const void* data;
  int64_t row_stride;
  int64_t column_stride;
};

struct Routing {
  TokenMatrix scores;  // logits [tokens, experts], or the weights [tokens, top_k] that go with ids
  TokenMatrix ids;     // null when the scores are logits
  Dtype score_dtype;
  bool ids_are_int64;
  int experts;
  int top_k;
};

// A pair is one of a token's choices of expert, numbered token * top_k + choice.
struct Params {
  const void* x;
  void* out;
  int64_t x_stride;
  int64_t out_stride;
  Weights gate_up;
  Weights down;
  Routing routing;
  int tokens;
  int pairs;
  int hidden;
  int intermediate;
  float alpha;
  float limit;
  Dtype dtype;
  bool mxfp8;  // whether both projections take their inputs rounded to 8 bits
};

}  // namespace archwheel::mxfp4_moe
