#include "model/hyper_connections.hpp"

namespace spillway {

using enum Activation;

namespace {

// One projection of all streams says how they are read, and then how they are written and mixed.
struct StreamMixer {
  StreamMixer(ModelBuilder& model, const std::string& stem, bool writes)
      : count(model.streams()),
        epsilon(static_cast<float>(model.keys().positive("hyper_connection.epsilon"))) {
    const uint64_t width = count * model.sizes().hidden;
    const uint64_t rows = writes ? (2 + count) * count : count;
    projection = {RmsNorm{streams, model.ones(width), model.sizes().epsilon},
                  {model.project(stem + "_fn", width, rows, mixes)}};
    bias = model.vector(stem + "_base.weight", rows);
    scales = model.vector(stem + "_scale.weight", writes ? 3 : 1);
  }

  StreamGates gates(uint32_t part, uint64_t columns) const {
    return {mixes, part * count, columns, bias, scales, part};
  }
  std::vector<Step> read() const {
    return {projection, ReadStreams{.gates = gates(0, count), .epsilon = epsilon}};
  }

  uint64_t count;
  float epsilon;
  Linear projection{Plain{streams}, {}};
  VectorId bias = 0;
  VectorId scales = 0;
};

}  // namespace

std::vector<Step> within_streams(ModelBuilder& model, const std::string& stem,
                                 const std::vector<Step>& block) {
  const StreamMixer mixer(model, stem, true);
  const WriteStreams write{
      .gates = mixer.gates(1, mixer.count),
      .mixes = mixer.gates(2, mixer.count * mixer.count),
      .epsilon = mixer.epsilon,
      .iterations = model.keys().size("hyper_connection.sinkhorn_iterations", 1000)};
  return joined({mixer.read(), block, {write}});
}

std::vector<Step> weighted_sum_of_streams(ModelBuilder& model, const std::string& stem) {
  return StreamMixer(model, stem, false).read();
}

}  // namespace spillway
