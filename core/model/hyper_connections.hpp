// Manifold-constrained hyper-connections (mHC): streams that a doubly stochastic matrix mixes.
#pragma once

#include "model/layer.hpp"

namespace spillway {

// The steps of a block that reads the residual and ends in `branch`, between reading and writing
// the streams.
std::vector<Step> within_streams(ModelBuilder& model, const std::string& stem,
                                 const std::vector<Step>& block);
// The same for a block that finds the residual ready, and leaves the next one's. `between` comes
// after the streams are written.
std::vector<Step> before_streams(ModelBuilder& model, const std::string& stem,
                                 const std::vector<Step>& block, const std::vector<Step>& between);
// Only reads them, into the residual.
std::vector<Step> weighted_sum_of_streams(ModelBuilder& model, const std::string& stem);

}  // namespace spillway
