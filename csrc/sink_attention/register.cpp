#include "common/register.h"

#include "sink_attention/op.h"

ARCHWHEEL_REGISTER_OP(sink_attention)
