// Skipping the whole layers that turn the residual least. The first and the last always stay.
#pragma once

#include "spillway/skip.h"

namespace skip {

void skip_layers_above(double threshold, const spw_skip_view& view, spw_skip_advice& advice);
void skip_most_similar(uint64_t layers, const spw_skip_view& view, spw_skip_advice& advice);

}  // namespace skip
