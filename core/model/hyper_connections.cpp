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
  ReadStreams read() const { return {.gates = gates(0, count), .epsilon = epsilon}; }
  WriteStreams write(const ArchitectureKeys& keys) const {
    return {.gates = gates(1, count),
            .mixes = gates(2, count * count),
            .epsilon = epsilon,
            .iterations = keys.size("hyper_connection.sinkhorn_iterations", 1000)};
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
  return joined({{mixer.projection, mixer.read()}, block, {mixer.write(model.keys())}});
}

std::vector<Step> before_streams(ModelBuilder& model, const std::string& stem,
                                 const std::vector<Step>& block, const std::vector<Step>& between) {
  const StreamMixer mixer(model, stem, true);
  return joined({{mixer.projection}, block, {mixer.write(model.keys())}, between, {mixer.read()}});
}

std::vector<Step> weighted_sum_of_streams(ModelBuilder& model, const std::string& stem) {
  const StreamMixer mixer(model, stem, false);
  return {mixer.projection, mixer.read()};
}

}  // namespace spillway
