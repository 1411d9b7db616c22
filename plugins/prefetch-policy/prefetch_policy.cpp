#include <array>
#include <cstring>

#include "look_ahead.hpp"
#include "spillway/plugin.hpp"
#include "strategies.hpp"

namespace {

struct PrefetchPolicy {
  PrefetchPolicy(spw::Host /*host*/, const spw::Options& options)
      : reads_ahead(options.flag("read_ahead")) {
    const std::string name = options.text("strategy");
    for (const auto* known : {&prefetch::deadline, &prefetch::double_buffer, &prefetch::none}) {
      if (name == known->name) strategy = known;
    }
    if (strategy != nullptr) return;
    throw spw::Failure(
        SPW_BAD_INPUT,
        "prefetch-policy's strategy must be deadline, double-buffer or none, not \"" + name +
            "\".");
  }

  bool reads_ahead;
  const prefetch::Strategy* strategy = nullptr;
  prefetch::ExpertScores expert_scores;
};

const prefetch::Strategy& strategy_of(void* self) {
  return *static_cast<PrefetchPolicy*>(self)->strategy;
}

constexpr spw_prefetch prefetch_table{
    sizeof(spw_prefetch),
    [](void* self, const spw_prefetch_view* view, spw_layout_advice* advice, spw_error* error) {
      return spw::guard(error, [&] { strategy_of(self).lay_out(*view, *advice); });
    },
    [](void* self, const spw_prefetch_view* view, const spw_queues* queues,
       spw_fetch_advice* advice) { strategy_of(self).fetch(*view, *queues, *advice); }};

constexpr spw_experts experts_table{
    sizeof(spw_experts), [](void* self, const spw_routing* routing, spw_expert_advice* advice) {
      if (&strategy_of(self) == &prefetch::none) return;
      auto& policy = *static_cast<PrefetchPolicy*>(self);
      prefetch::look_ahead(policy.expert_scores, policy.reads_ahead, routing, advice);
    }};

constexpr std::array prefetch_options{
    spw_option{"strategy", SPW_OPTION_TEXT, "deadline", "deadline, double-buffer or none"},
    spw_option{"read_ahead", SPW_OPTION_FLAG, "true",
               "Read the experts that later layers will likely choose"}};

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<PrefetchPolicy>(
      "prefetch-policy", "Chooses what stays resident, and how far ahead to fetch",
      prefetch_options, [](const char* id) -> const void* {
        if (std::strcmp(id, SPW_EXPERTS_INTERFACE) == 0) return &experts_table;
        return std::strcmp(id, SPW_PREFETCH_INTERFACE) == 0 ? &prefetch_table : nullptr;
      });
  return &plugin;
}
