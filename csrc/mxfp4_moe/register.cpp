#include "common/register.h"

#include "mxfp4_moe/op.h"

ARCHWHEEL_REGISTER_OP(mxfp4_moe)
