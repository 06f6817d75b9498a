#include "common/register.h"

#include "probe/op.h"

ARCHWHEEL_REGISTER_OP(probe)
