// pack, rms_norm, glu and project. What the first three write is opaque, so projections read it.
#include "conformance/kernels_cases.hpp"
#include "conformance/kernels_projection.hpp"
#include "spillway/formats.hpp"

namespace spillway::conformance {
namespace {

void try_projection(KernelSet& kernels, const ProjectionShape& shape) {
  Rig rig(kernels);
  Projection projection(rig, shape);
  projection.fill(shape.tokens * shape.columns);
  rig.run(projection.operations());
  projection.verify();
}

void projects_format(KernelSet& kernels, int32_t type) {
  const uint64_t block = spw::format_info(type).block_weights;
  const uint64_t odd = block == 1 ? 172 : block == 32 ? 32 * 11 : 256 * 3;
  const uint64_t least = block == 1 ? 7 : block;
  const uint64_t shapes[][3] = {// tokens, rows, columns
                                {1, 1, least}, {1, 1000, odd}, {1, 37, 8192}, {1, 5, 28672},
                                {2, 67, odd},  {3, 2, least},  {4, 9, 2048},  {7, 31, odd},
                                {8, 16, 4096}, {9, 130, odd},  {33, 3, 8192}, {130, 41, odd}};
  int turn = 0;
  for (const auto& [tokens, rows, columns] : shapes) {
    for (const Activations activations : {Activations::whole, Activations::bell}) {
      ++turn;
      try_projection(kernels, {tokens,
                               columns,
                               {{type, rows, turn % 3 == 0, turn % 5 < 2}},
                               SPW_PACK,
                               activations,
                               turn / 2 % 2 == 0 ? Layout::dense : Layout::awkward});
    }
  }
}

void packs_with(KernelSet& kernels, const char* packer, int32_t curve = SPW_CURVE_SILU) {
  for (const uint64_t tokens : {1, 2, 9, 33}) {
    const Layout layout = tokens % 2 == 0 ? Layout::awkward : Layout::dense;
    for (const ProjectionShape& shape : std::vector<ProjectionShape>{
             {tokens, 172, {{SPW_TYPE_F32, 19}}},
             {tokens, 32 * 5, {{SPW_TYPE_Q8_0, 19}, {SPW_TYPE_F16, 3}}},
             {tokens, 8192, {{SPW_TYPE_Q4_K, 9}}},
             {tokens, tokens < 9 ? 28672U : 768U, {{SPW_TYPE_Q6_K, 3}, {SPW_TYPE_F32, 2}}}}) {
      try_projection(kernels, {tokens, shape.columns, shape.tiles, packer, {}, layout, curve});
    }
  }
}

// Every format in a run, then tiles of one format, with each mix of bias and accumulation.
std::vector<TileShape> mixed_tiles(KernelSet& kernels) {
  std::vector<TileShape> tiles;
  for (const int32_t type : weight_types_of(kernels)) {
    const uint64_t i = tiles.size();
    tiles.push_back({type, 1 + i * 7 % 20, i % 2 == 0, i % 3 == 0});
  }
  for (uint64_t i = 0; i < 22; ++i) tiles.push_back({SPW_TYPE_Q4_K, 1 + i % 9, i > 18, i % 4 == 3});
  return tiles;
}

void projects_mixed_neighbours(KernelSet& kernels) {
  for (const uint64_t tokens : {1, 7, 33})
    try_projection(kernels, {tokens, 512, mixed_tiles(kernels)});
}

void projects_extremes(KernelSet& kernels) {
  for (const char* packer : {SPW_PACK, SPW_RMS_NORM, SPW_GLU}) {
    for (const uint64_t tokens : {1, 4, 33}) {
      try_projection(kernels, {tokens, 768, mixed_tiles(kernels), packer, Activations::extreme});
    }
  }
}

void gates_with_other_curves(KernelSet& kernels) {
  for (const int32_t curve : {SPW_CURVE_GELU, SPW_CURVE_CLAMPED}) {
    packs_with(kernels, SPW_GLU, curve);
    try_projection(kernels,
                   {5, 768, mixed_tiles(kernels), SPW_GLU, Activations::extreme, {}, curve});
  }
}

void projects_large_tiles(KernelSet& kernels) {
  try_projection(kernels, {1, 8192, {{SPW_TYPE_Q4_K, 515}, {SPW_TYPE_Q6_K, 64}}, SPW_RMS_NORM});
  try_projection(kernels, {257, 512, {{SPW_TYPE_Q4_K, 256, false, true}}, SPW_GLU});
}

void grouping_keeps_the_bits(KernelSet& kernels) {
  for (const char* packer : {SPW_PACK, SPW_RMS_NORM, SPW_GLU}) {
    for (const uint64_t tokens : {1, 5, 33}) {
      Matrix together;
      // Each has other addresses and another amount of scratch.
      for (const size_t run_length : {100, 1, 3}) {
        Rig rig(kernels);
        rig.allocate(run_length * 256);
        Projection projection(rig, {tokens, 768, mixed_tiles(kernels), packer});
        projection.fill(5);
        const std::vector<spw::Operation>& all = projection.operations();
        for (size_t first = 0; first < all.size(); first += run_length) {
          const size_t last = std::min(first + run_length, all.size());
          rig.submit(rig.prepare({all.begin() + first, all.begin() + last}, 0,
                                 run_length == 100 ? 1 << 20 : 0));
        }
        const Matrix got = projection.verify();
        if (together.rows == 0) together = got;
        expect_same_bits(fmt::format("in runs of {}, {}", run_length, projection.describe()), got,
                         together);
      }
    }
  }
}

void replays_projections(KernelSet& kernels) {
  for (const uint64_t tokens : {1, 33}) {
    Rig rig(kernels);
    const std::vector<TileShape> tiles{{SPW_TYPE_Q4_K, 40, true}, {SPW_TYPE_Q6_K, 9, false, true}};
    Projection first(rig, {tokens, 512, tiles, SPW_RMS_NORM});
    const Rig::Run first_run = rig.prepare(first.operations(), fresh_replay_key());
    Projection second(rig, {tokens, 256, tiles, SPW_GLU});
    const Rig::Run second_run = rig.prepare(second.operations(), fresh_replay_key());
    for (uint64_t turn = 0; turn < 4; ++turn) {
      first.fill(turn);
      second.fill(turn);
      rig.submit(first_run);
      rig.submit(second_run);
      first.verify();
      second.verify();
    }
  }
}

// A residual stream: each step reads what the one before wrote, and reuses the packed buffer.
void later_operations_see_earlier_ones(KernelSet& kernels) {
  for (const uint64_t tokens : {1, 9}) {
    Rig rig(kernels);
    Projection step(rig, {tokens, 512, {{SPW_TYPE_Q4_K, 200}, {SPW_TYPE_Q6_K, 312}}, SPW_RMS_NORM});
    std::vector<spw::Operation> chain;
    const spw_operand stream = step.operations()[0].operands[SPW_PACK_IN];
    for (int layer = 0; layer < 3; ++layer) {
      chain.push_back(step.operations()[0]);
      auto* out = static_cast<float*>(stream.data);
      for (spw::Operation project : std::span(step.operations()).subspan(1)) {
        project.operands[SPW_PROJECT_OUT].data = out;
        project.attributes.back() = {"accumulate", 1};
        out += project.operands[SPW_PROJECT_OUT].columns;
        chain.push_back(project);
      }
    }
    step.fill(6);
    for (const spw::Operation& operation : chain) rig.run({operation});
    const Matrix one_by_one = rig.read(stream);
    step.fill(6);
    rig.run(chain);
    expect_same_bits("three residual steps in one run, each " + step.describe(), rig.read(stream),
                     one_by_one);
  }
}

// A double that held the whole mask would round the low types away.
void projects_beside_high_types(KernelSet& kernels) {
  for (const int high_type : {52, 53, 63}) {
    Rig rig(kernels);
    Projection projection(rig, {.tokens = 3,
                                .columns = 256,
                                .tiles = {{SPW_TYPE_F32, 8}, {SPW_TYPE_Q4_0, 8}},
                                .other_types = uint64_t{1} << high_type});
    for (const spw::Operation& operation : projection.operations()) kernels.check(operation.view());
    projection.fill(high_type);
    rig.run(projection.operations());
    projection.verify();
  }
}

}  // namespace

KernelCases projection_cases() {
  KernelCases cases{
      {"PacksActivations", [](KernelSet& kernels) { packs_with(kernels, SPW_PACK); }},
      {"NormalisesActivations", [](KernelSet& kernels) { packs_with(kernels, SPW_RMS_NORM); }},
      {"GatesActivations", [](KernelSet& kernels) { packs_with(kernels, SPW_GLU); }},
      {"GatesWithGeluAndWithClamps", gates_with_other_curves},
      {"ProjectsNeighboursOfMixedFormats", projects_mixed_neighbours},
      {"ProjectsWhatIsAlsoPackedForTypesFrom53", projects_beside_high_types, true},
      {"ProjectsHugeTinyAndZeroActivations", projects_extremes},
      {"ProjectsLargeTiles", projects_large_tiles},
      {"GroupingIntoRunsKeepsTheBits", grouping_keeps_the_bits},
      {"LaterOperationsSeeEarlierOnes", later_operations_see_earlier_ones},
      {"ReplayedProjectionsReadNewContents", replays_projections}};
  spw::Formats::for_each([&](auto block) {
    using Block = decltype(block);
    cases.push_back({fmt::format("Projects{}", Block::name),
                     [](KernelSet& kernels) { projects_format(kernels, Block::type); },
                     !spw::LinearFormats::has(Block::type)});
  });
  return cases;
}

}  // namespace spillway::conformance
