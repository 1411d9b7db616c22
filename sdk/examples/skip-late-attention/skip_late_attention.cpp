// A skip policy that drops attention from the layers before the last. That also frees their KV
// cache.
#include <spillway/skip.h>

#include <array>
#include <spillway/plugin.hpp>

namespace {

struct LateAttention {
  LateAttention(spw::Host /*host*/, const spw::Options& options)
      : blocks(options.integer("blocks")) {}

  void choose(const spw_skip_view& view, spw_skip_advice& advice) const {
    if (blocks + 2 > view.layer_count) {
      throw spw::Failure(SPW_BAD_INPUT, std::string(view.model_name) +
                                            " has too few layers to lose " +
                                            std::to_string(blocks) + " attention blocks.");
    }
    for (size_t i = 0; i < view.block_count; ++i) {
      const uint32_t layers_after = view.layer_count - 1 - view.blocks[i].layer;
      if (view.blocks[i].kind == SPW_BLOCK_ATTENTION && layers_after >= 1 &&
          layers_after <= blocks) {
        advice.skipped[i] = 1;
      }
    }
  }

  uint64_t blocks;
};

constexpr spw_skip skip_table{
    sizeof(spw_skip),
    [](void* self, const spw_skip_view* view, spw_skip_advice* advice, spw_error* error) {
      return spw::guard(error, [&] { static_cast<LateAttention*>(self)->choose(*view, *advice); });
    }};

constexpr std::array declared{spw_option{"blocks", SPW_OPTION_INTEGER, "2", "How many to drop"}};

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<LateAttention>(
      "skip-late-attention", "Drops the attention of late layers", declared,
      [](const char* id) -> const void* {
        return std::string_view(id) == SPW_SKIP_INTERFACE ? &skip_table : nullptr;
      });
  return &plugin;
}
