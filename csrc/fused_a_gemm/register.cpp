#include "common/register.h"

#include "fused_a_gemm/op.h"

ARCHWHEEL_REGISTER_OP(fused_a_gemm)
