// Trained models choose the same experts again, so a cache serves more than its share of choices.
#pragma once

#include "plan/expert.hpp"

namespace spillway {

// Of a cache that holds the share `cached` of the experts, where a token takes the share `chosen`.
// docs/planning.md sets this rule beside measured hit rates.
double typical_hit_rate(double cached, double chosen);

// The bytes of experts that each tier would have to hold, to serve under even routing what it
// typically serves with `held`.
TierBytes typical_use(const TierBytes& held, std::span<const ExpertLayer> layers);

}  // namespace spillway
