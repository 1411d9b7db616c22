// One call of a plugin fails, at a seeded point. A request then ends with that error or has the
// right logits, and so do all that come after it.
#include "stories/dice.hpp"
#include "stories/stories.hpp"
#include "support/converted_model.hpp"

namespace spillway::test {
namespace {

struct Fault {
  std::string slot;
  std::string plugin;
  std::string function;
  size_t calls;  // about as many as a trial makes
};

std::string plugin_path(const Fault& fault) {
  return built("lib/test-plugins/faulty-" + fault.plugin + ".so");
}

Keys keys_for(const Fault& fault, const std::string& model, Dice& dice) {
  Keys keys{{"pass_tokens", "32"},
            {"tiers.device.weights", dice.one_of({"auto", "40KiB"})},
            {"tiers.host.weights", "20KiB"},
            {"tiers.device.experts", dice.one_of({"auto", "30KiB"})},
            {"tiers.host.experts", "90KiB"},
            {"policies.draft", "{plugin: draft-lookup, nodes: 6}"},
            {fault.slot + ".plugin", plugin_path(fault)},
            {"kernels.device.options.threads", "1"}};
  if (dice.below(2) == 0) keys.emplace_back("policies.draft.model", converted_model_path(model));
  // The fault may then come while the host is computing experts.
  if (fault.slot == "kernels.device" && dice.below(2) == 0) {
    keys.insert(keys.end(), {{"kernels.host.plugin", "kernels-cpu"},
                             {"kernels.host.share", "0.5"},
                             {"tiers.device.experts", "30KiB"},
                             {"tiers.host.experts", "auto"}});
  }
  return keys;
}

void fail_once(Engine& engine, const Fault& fault, size_t call) {
  engine.runtime().plugins().create(choose_plugin(
      plugin_path(fault),
      {{"fail", fault.function}, {"from_call", std::to_string(call)}, {"times", "1"}}));
}

// They share a start that ends within a page, so that pages are copied and reused.
std::vector<Request> alike_requests() {
  std::vector<Request> requests{random_prompt(100, 6), random_prompt(70, 6)};
  requests[1].prompt.resize(75, 7);
  return requests;
}

// Returns how many ended with the fault.
int run_round(Generator& generator, const Fault& fault, const std::vector<Output>& plain) {
  std::map<RequestId, uint64_t> hashes;
  size_t index = 0;
  for (const Request& request : alike_requests()) {
    hashes[generator.submit(request)] = plain[index++].ending->logits_hash;
  }
  int failed = 0;
  while (!generator.idle()) {
    for (const Output& output : generator.step()) {
      if (!output.ending) continue;
      if (output.ending->reason == Ending::Reason::error) {
        EXPECT_THAT(output.ending->error, testing::HasSubstr(fault.function + " was made to fail"));
        ++failed;
      } else {
        EXPECT_EQ(output.ending->logits_hash, hashes.at(output.request));
      }
    }
  }
  return failed;
}

class Faults : public testing::TestWithParam<Fault> {};

TEST_P(Faults, EndTheirRequestsAndLeaveLaterOnesRight) {
  const Fault& fault = GetParam();
  constexpr uint32_t trials = 8;
  int struck_in_a_pass = 0;
  for (const std::string model : {"gemma4moe", "qwen35moe"}) {
    Engine plain(converted_pipeline(model));
    Generator plain_generator(plain);
    const std::vector<Output> expected = generate(plain_generator, alike_requests());
    for (uint32_t seed = first_seed(trials); seed < first_seed(trials) + trials; ++seed) {
      Dice dice(seed);
      const Keys keys = keys_for(fault, model, dice);
      SCOPED_TRACE(fmt::format("seed {}, {}: {}", seed, model, testing::PrintToString(keys)));
      Engine engine(converted_pipeline(model, keys));
      Generator generator(engine);
      fail_once(engine, fault, 1 + dice.below(1 + dice.below(fault.calls)));
      const int failed =
          run_round(generator, fault, expected) + run_round(generator, fault, expected);
      EXPECT_LE(generator.totals().failed_passes, 1);
      EXPECT_LE(failed, 2 * generator.totals().failed_passes);
      struck_in_a_pass += static_cast<int>(generator.totals().failed_passes);
    }
  }
  // A failed allocation is answered with a smaller plan.
  if (fault.function != "resize_region") {
    EXPECT_GT(struck_in_a_pass, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(
    , Faults,
    testing::Values(Fault{"kernels.device", "kernels-cpu", "resize_region", 30},
                    Fault{"kernels.device", "kernels-cpu", "create_event", 500},
                    Fault{"kernels.device", "kernels-cpu", "copy", 1000},
                    Fault{"kernels.device", "kernels-cpu", "run", 600},
                    Fault{"tiers.storage", "storage-mmap", "register_buffer", 10},
                    Fault{"tiers.storage", "storage-mmap", "submit", 600},
                    Fault{"tiers.storage", "storage-mmap", "poll", 300},
                    Fault{"tiers.host", "storage-pinned", "allocate", 15}),
    [](const auto& each) { return each.param.function; });

}  // namespace
}  // namespace spillway::test
