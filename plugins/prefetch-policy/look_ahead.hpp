// The expert advice of every strategy but `none`: keeps the experts that will be chosen again, and
// the link and the drive busy between one layer and the next.
#pragma once

#include "expert_scores.hpp"

namespace prefetch {

// Either struct may be of an older or a newer host.
void look_ahead(ExpertScores& scores, bool reads_ahead, const spw_routing* routing,
                spw_expert_advice* advice);

}  // namespace prefetch
