// A policy for experts alone. VRAM evicts the one whose last use but one is the oldest (LRU-2), so
// an expert that is chosen once does not displace a regular. RAM goes by the last use, and the
// surer guesses are read ahead.
#include <spillway/experts.h>

#include <array>
#include <spillway/plugin.hpp>
#include <spillway/sized.hpp>

namespace {

class Lru2 {
 public:
  Lru2(spw::Host /*host*/, const spw::Options& options) : confidence_(options.real("confidence")) {}

  // Fields that an older host lacks are 0 or null here.
  void advise(const spw_routing& routing, spw_expert_advice& advice) {
    if (last_use_.empty()) start(routing);
    ++step_;
    for (uint32_t i = 0; i < routing.count; ++i) {
      if (routing.demand[i] == 0) continue;
      const uint32_t id = routing.first + i;
      advice.worth[id] = last_use_[id];
      last_use_[id] = step_;
      if (advice.host_worth != nullptr) advice.host_worth[id] = step_;
      advice.fetch[advice.fetch_count++] = id;  // from RAM, if the link has time
    }
    if (advice.read != nullptr) read_ahead(routing, advice);
  }

 private:
  static constexpr uint64_t first_step = 1 << 20;

  // As if the popular ones had been used just before this run.
  void start(const spw_routing& routing) {
    last_use_.resize(routing.expert_count);
    for (size_t id = 0; routing.popularity != nullptr && id < last_use_.size(); ++id) {
      last_use_[id] = static_cast<uint64_t>(routing.popularity[id] * first_step);
    }
  }

  // While the drive is busy with this layer, it will not get far.
  void read_ahead(const spw_routing& routing, spw_expert_advice& advice) const {
    for (const spw_expert_guess& guess : std::span(routing.guesses, routing.guess_count)) {
      const bool too_far = routing.drive_depth > 0 && guess.layers_ahead > 2;
      if (guess.confidence < confidence_ || too_far) continue;
      advice.read[advice.read_count++] = guess.expert;
    }
  }

  double confidence_;
  uint64_t step_ = first_step;
  std::vector<uint64_t> last_use_;
};

constexpr spw_experts experts_table{
    sizeof(spw_experts), [](void* self, const spw_routing* routing, spw_expert_advice* advice) {
      spw_expert_advice ours = spw::read_sized(advice);
      static_cast<Lru2*>(self)->advise(spw::read_sized(routing), ours);
      spw::copy_sized(advice, &ours);
    }};

constexpr std::array declared{
    spw_option{"confidence", SPW_OPTION_REAL, "0.3", "The least that a guess needs to be read"}};

}  // namespace

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<Lru2>(
      "experts-lru2", "Evicts experts by their last use but one", declared,
      [](const char* id) -> const void* {
        return std::string_view(id) == SPW_EXPERTS_INTERFACE ? &experts_table : nullptr;
      });
  return &plugin;
}
