// Fetches a tile when a pass asks for it. The baseline, with the smallest buffers.
#include "strategies.hpp"

namespace prefetch {

const Strategy none{"none",
                    [](const spw_prefetch_view&, spw_layout_advice& advice) {
                      advice.device_ring = advice.host_ring = 0;
                    },
                    [](const spw_prefetch_view&, const spw_queues&, spw_fetch_advice& advice) {
                      advice.read = advice.copy = 0;
                    }};

}  // namespace prefetch
