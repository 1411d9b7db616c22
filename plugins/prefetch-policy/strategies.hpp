#pragma once

#include "spillway/prefetch.h"

namespace prefetch {

struct Strategy {
  const char* name;
  void (*lay_out)(const spw_prefetch_view& view, spw_layout_advice& advice);
  void (*fetch)(const spw_prefetch_view& view, const spw_queues& queues, spw_fetch_advice& advice);
};

extern const Strategy deadline;
extern const Strategy double_buffer;
extern const Strategy none;

}  // namespace prefetch
