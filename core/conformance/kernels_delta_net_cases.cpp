// The cases of delta_net.
#include "conformance/kernels_delta_net.hpp"
#include "conformance/kernels_recurrent_passes.hpp"

namespace spillway::conformance {
namespace {

spw::Operation delta_net_sample(uint64_t tokens, uint64_t width) {
  const auto floats = std::bind_front(spw::floats, nullptr);
  const uint64_t heads = width / 64;
  const uint64_t channels = 128 + width;
  const spw_operand in = floats(tokens, width);
  return {
      SPW_DELTA_NET,
      {in, floats(tokens, channels), in, floats(tokens, heads), floats(tokens, heads),
       floats(4, spw_delta_state_floats(channels, 4, heads, 32, 64)), spw::integers(nullptr, 1, 8),
       floats(channels, 4), floats(1, heads), floats(1, heads), floats(1, 64)},
      {{"key_size", 32}, {"value_size", 64}}};
}

}  // namespace

void add_delta_net_cases(KernelSuite& suite) {
  suite.samples.push_back(delta_net_sample);
  add_recurrent_cases<DeltaStates>(suite, "DeltaNet",
                                   {{128, 128, 1, 2},
                                    {16, 16, 2, 6, 2, true},
                                    {32, 64, 2, 4, 4, false, Layout::awkward},
                                    {20, 37, 3, 3, 8, true, Layout::awkward}});
  suite.add_for_shapes("DeltaNetRecursWithTiledAndGroupedHeads", recur_from_the_start<DeltaStates>,
                       {{32, 32, 3, 6, 3, false}, {32, 32, 3, 6, 3, true}});
  suite.add_for_shapes("DeltaNetRecursWithHugeInputs", recur_from_the_start<DeltaStates>,
                       {{.input_size = 1e6F}});
}

void add_kda_cases(KernelSuite& suite) {
  add_recurrent_cases<DeltaStates>(
      suite, "Kda",
      {{128, 128, 2, 2, 4, false, Layout::dense, 1, true, -5, 1e-6, true},
       {16, 16, 2, 6, 2, true, Layout::dense, 1, true},
       {20, 37, 3, 3, 8, false, Layout::awkward, 1, true, -0.5, 0.25}});

  suite.add_for_shapes("KdaRecursWithHugeInputs", recur_from_the_start<DeltaStates>,
                       {{.input_size = 1e6F, .row_decays = true},
                        {.input_size = 1e6F, .row_decays = true, .decay_floor = -5}});

  suite.add_for_shapes(
      "DeltaNetTakesEachOptionOfKdaAlone", recur_from_the_start<DeltaStates>,
      {{.row_decays = true},
       {.decay_floor = -5},
       {.key_epsilon = 0.25},
       {.sigmoid_gate = true},
       {.key_size = 128, .value_size = 128, .key_heads = 1, .heads = 2, .sigmoid_gate = true}});

  suite.add("KdaTakesTheShapeOfGlm", [](KernelSet& kernels) {
    Rig rig(kernels);
    DeltaStates states(rig, {128, 128, 64, 64, 4, false, Layout::dense, 1, true, -5, 1e-6, true},
                       2);
    states.pass({{19, -1, 0, 0, 3, 1, 9}});
    states.pass({{2, 0, 0, 2}, {1, 1, 1}});
  });
}

}  // namespace spillway::conformance
