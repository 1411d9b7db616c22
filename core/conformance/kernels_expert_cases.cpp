#include <algorithm>

#include "conformance/kernels_cases.hpp"
#include "conformance/kernels_experts.hpp"
#include "spillway/formats.hpp"

namespace spillway::conformance {
namespace {

constexpr std::array<int32_t, 3> all_of_type(int32_t type) { return {type, type, type}; }

void try_experts(KernelSet& kernels, const ExpertShape& shape) {
  Rig rig(kernels);
  const Experts experts(rig, shape);
  rig.run({experts.operation()});
  experts.verify();
}

// Goes through the curves, the biases and the layouts.
ExpertShape varied(ExpertShape shape, int turn) {
  shape.curve = turn % 3;
  shape.biases = turn * 3 % 8;
  shape.layout = turn % 4 == 2 ? Layout::awkward : Layout::dense;
  return shape;
}

void experts_take_format(KernelSet& kernels, int32_t type) {
  const uint64_t block = spw::format_info(type).block_weights;
  const uint64_t odd = block == 1 ? 172 : block == 32 ? 32 * 7 : 512;
  const uint64_t least = block == 1 ? 7 : block;
  const uint64_t shapes[][3] = {// tokens, hidden, inner
                                {1, odd, least},
                                {3, least, odd},
                                {19, block == 256 ? 256 : odd, block == 256 ? 256U : 96U},
                                {33, least, least}};
  int turn = type;
  for (const auto& [tokens, hidden, inner] : shapes) {
    try_experts(kernels, varied({tokens, hidden, inner, all_of_type(type), 3}, ++turn));
  }
}

void experts_mix_formats(KernelSet& kernels) {
  constexpr std::array<int32_t, 3> mixes[] = {{SPW_TYPE_Q4_K, SPW_TYPE_Q4_K, SPW_TYPE_Q6_K},
                                              {SPW_TYPE_Q6_K, SPW_TYPE_Q8_0, SPW_TYPE_Q4_K},
                                              {SPW_TYPE_F16, SPW_TYPE_Q5_K, SPW_TYPE_F32},
                                              {SPW_TYPE_Q4_0, SPW_TYPE_F32, SPW_TYPE_Q2_K},
                                              {SPW_TYPE_Q3_K, SPW_TYPE_BF16, SPW_TYPE_F16}};
  int turn = 0;
  for (const auto& types : mixes) {
    for (const uint64_t tokens : {1, 17}) {
      try_experts(kernels, varied({tokens, 256, 256, types, 3}, ++turn));
    }
  }
  // The rows of down need not be whole blocks of the other two.
  for (const uint64_t tokens : {2, 21}) {
    try_experts(kernels, {tokens, 256, 96, {SPW_TYPE_Q4_K, SPW_TYPE_Q4_K, SPW_TYPE_Q5_0}});
    try_experts(kernels, {tokens, 64, 37, {SPW_TYPE_Q8_0, SPW_TYPE_Q4_1, SPW_TYPE_F16}});
    try_experts(kernels, {tokens, 45, 64, {SPW_TYPE_BF16, SPW_TYPE_F16, SPW_TYPE_Q8_0}});
  }
}

void experts_bend_and_add(KernelSet& kernels) {
  for (const int32_t type : {SPW_TYPE_F32, SPW_TYPE_BF16, SPW_TYPE_Q8_0}) {
    for (const uint64_t tokens : {1, 23}) {
      for (int turn = 0; turn < 9; ++turn) {
        try_experts(kernels, varied({tokens, 64, 32, all_of_type(type), 3}, turn));
      }
    }
  }
}

void experts_take_awkward_shapes(KernelSet& kernels) {
  constexpr uint64_t shapes[][5] = {
      // tokens, hidden, inner, experts, choices
      {1, 2880, 96, 4, 4},    {1, 96, 2880, 128, 8}, {2, 8224, 32, 2, 1},  {2, 32, 14336, 1, 1},
      {12, 2880, 32, 2, 2},   {12, 32, 2880, 3, 2},  {4, 64, 32, 16, 16},  {8, 64, 96, 128, 8},
      {70, 32, 32, 1024, 16}, {129, 160, 96, 1, 1},  {517, 96, 160, 9, 3}, {300, 64, 32, 130, 6}};
  int turn = 0;
  for (const auto& [tokens, hidden, inner, experts, choices] : shapes) {
    const int32_t type = ++turn % 2 == 0 ? SPW_TYPE_Q8_0 : SPW_TYPE_Q4_0;
    try_experts(kernels,
                varied({tokens, hidden, inner, all_of_type(type), experts, choices}, turn));
  }
}

// Far outside the range of F16, both before the curve and after it.
void experts_take_extremes(KernelSet& kernels) {
  for (const int32_t type : {SPW_TYPE_F16, SPW_TYPE_Q8_0, SPW_TYPE_Q4_K}) {
    for (const float gain : {1e7F, 1e-5F}) {
      for (const uint64_t tokens : {2, 12}) {
        const int32_t curve = tokens == 2 ? SPW_CURVE_GELU : SPW_CURVE_SILU;
        try_experts(kernels, {tokens, 256, 256, all_of_type(type), 2, 1, curve, 0, {}, gain});
      }
    }
  }
}

// One recorded run meets several tables, none of which changes a bit of the rows that it writes.
void try_partial_tables(KernelSet& kernels, const ExpertShape& shape) {
  Rig rig(kernels);
  Experts experts(rig, shape);
  const spw_operand& out = experts.operation().operands[SPW_EXPERTS_OUT];
  const Rig::Run run = rig.prepare({experts.operation()}, fresh_replay_key());
  const Rig::Run roomy = rig.prepare({experts.operation()}, 0, 1 << 20);
  Random random(shape.tokens);
  for (const uint64_t one_in : {2, 3, 0, 7}) {
    experts.fill(one_in);
    experts.offer(std::vector<bool>(shape.experts, true));
    rig.submit(roomy);
    const Matrix whole = experts.verify(11);
    std::vector<bool> at_hand(shape.experts);
    for (size_t i = 0; i < at_hand.size(); ++i) at_hand[i] = one_in != 0 && i % one_in == 1;
    experts.offer(at_hand);
    Matrix expected = random_matrix(random, out.rows, out.columns);
    rig.write(out, expected);
    rig.submit(run);
    for (uint64_t row = 0; row < out.rows; ++row) {
      if (at_hand[experts.expert_of(row)]) std::copy_n(whole[row], out.columns, expected[row]);
    }
    expect_same_bits(fmt::format("with one expert in {} at hand, {}", one_in, experts.describe()),
                     rig.read(out), expected);
  }
}

void absent_experts_change_nothing(KernelSet& kernels) {
  int turn = 0;
  for (const uint64_t tokens : {1, 5, 40, 260}) {
    try_partial_tables(kernels,
                       varied({tokens, 96, 160, all_of_type(SPW_TYPE_Q8_0), 12, 4}, ++turn));
    try_partial_tables(kernels, varied({tokens, 20, 9, all_of_type(SPW_TYPE_F32), 12, 4}, ++turn));
  }
  for (const uint64_t tokens : {2, 30}) {
    try_partial_tables(kernels,
                       {tokens, 256, 256, {SPW_TYPE_Q4_K, SPW_TYPE_Q4_K, SPW_TYPE_Q6_K}, 9, 3});
  }
}

// Layers that reuse every buffer, each reading what the one before wrote.
void expert_layers_follow_each_other(KernelSet& kernels) {
  for (const uint64_t tokens : {1, 50}) {
    Rig rig(kernels);
    Experts experts(rig, {tokens, 160, 96, all_of_type(SPW_TYPE_Q8_0), 8, 3});
    const std::vector<spw_operand>& operands = experts.operation().operands;
    const spw_operand& stream = operands[SPW_EXPERTS_IN];
    spw_operand scores = stream;
    scores.columns = 8;
    const spw_operand weights = rig.matrix(tokens, 3);
    std::vector<spw::Operation> chain;
    for (int layer = 0; layer < 3; ++layer) {
      chain.push_back({SPW_ROUTE,
                       {weights, operands[SPW_EXPERTS_CHOICES], scores},
                       {{"normalize", 1}, {"scale", 1}}});
      chain.push_back(experts.operation());
      chain.push_back({SPW_MIX, {stream, operands[SPW_EXPERTS_OUT], weights}, {{"accumulate", 1}}});
    }
    experts.fill(1);
    for (const spw::Operation& operation : chain) rig.run({operation});
    const Matrix one_by_one = rig.read(stream);
    const Rig::Run run = rig.prepare(chain, fresh_replay_key());
    for (int turn = 0; turn < 3; ++turn) {
      experts.fill(1);
      rig.submit(run);
      expect_same_bits("three layers in one run, each " + experts.describe(), rig.read(stream),
                       one_by_one);
    }
  }
}

}  // namespace

KernelCases expert_cases() {
  KernelCases cases{{"ExpertsMixFormats", experts_mix_formats},
                    {"ExpertsTakeEveryCurveAndBias", experts_bend_and_add},
                    {"ExpertsTakeAwkwardShapes", experts_take_awkward_shapes},
                    {"ExpertsTakeHugeAndTinyActivations", experts_take_extremes},
                    {"ExpertsThatAreAbsentChangeNothing", absent_experts_change_nothing},
                    {"ExpertLayersSeeEarlierOnes", expert_layers_follow_each_other}};
  spw::Formats::for_each([&]<class Block>(const Block&) {
    cases.push_back({fmt::format("ExpertsTake{}", Block::name),
                     [](KernelSet& kernels) { experts_take_format(kernels, Block::type); },
                     !spw::LinearFormats::has(Block::type)});
  });
  return cases;
}

}  // namespace spillway::conformance
