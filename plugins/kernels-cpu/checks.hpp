#pragma once

#include "spillway/operations.h"

namespace cpu {

// Throws SPW_UNSUPPORTED unless the operation is one that operations.h describes.
void check(const spw_operation& operation);

}  // namespace cpu
