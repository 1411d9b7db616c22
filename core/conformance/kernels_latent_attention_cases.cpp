// The cases of latent_attention.
#include "conformance/kernels_latent_attention.hpp"
#include "conformance/kernels_paged_passes.hpp"

namespace spillway::conformance {
namespace {

void attend_to_many_latents(KernelSet& kernels, const LatentShape& shape) {
  Rig rig(kernels);
  LatentAttention attention(rig, shape, 2, 2304);
  attention.remember({{0, shape.selected > 0 ? 2200 : 700}});
  attention.pass({{0, 1}});
  attention.pass({{1, 19}, {0, 3, {-1, 0, -1}}});
}

}  // namespace

void add_latent_attention_cases(KernelSuite& suite) {
  add_paged_cases<LatentAttention>(suite, "LatentAttention",
                                   {{3, 512, 32, 128, 0, true},
                                    {17, 64, 0, 8, 35, true},
                                    {2, 512, 0, 2, 70},
                                    {5, 38, 3, 1, 0, false, Layout::awkward, 1.35F},
                                    {2, 128, 16, 0, 7, true, Layout::awkward}});

  suite.add_for_shapes("LatentAttentionTakesAnyShape", prompt_then_decode<LatentAttention>,
                       {{1, 2, 0, 1},
                        {1, 2, 1, 0, 1},
                        {33, 32, 4},
                        {16, 256, 32},
                        {20, 512, 32, 3, 33, true, Layout::awkward},
                        {3, 130, 5, 0, 200},
                        {2, 640, 64}});

  suite.add_for_shapes("LatentAttentionTakesHugeAndTinyValues", prompt_then_decode<LatentAttention>,
                       {{.key_size = 1e7F},
                        {.latent = 512, .pairs = 32, .key_size = 1e7F},
                        {.latent = 512, .pairs = 0, .selected = 20, .key_size = 1e-7F}});

  suite.add_for_shapes(
      "LatentAttentionTakesTheShapesOfGlmAndDeepSeek", attend_to_many_latents,
      {{64, 512, 0, 256, 2051, true}, {128, 512, 32, 128, 0, true}, {128, 512, 32, 128, 2048}});
}

}  // namespace spillway::conformance
