// The CPU as a kernel set. The compute queue does its work inside each call, but for a run's last
// `experts`, which end in its next call. So only points in the copy queue are ever waited for.
#include <array>
#include <optional>

#include "copy_queue.hpp"
#include "instructions.hpp"
#include "regions.hpp"
#include "runner.hpp"
#include "spillway/kernels.h"
#include "spillway/operation_rules.hpp"
#include "spillway/sized.hpp"

namespace cpu {
namespace {

constexpr uint64_t most_threads = 1024;

uint64_t thread_count(spw::Host host, const spw::Options& options) {
  const uint64_t threads = options.integer("threads");
  if (threads > most_threads) {
    throw spw::Failure(SPW_BAD_INPUT, "the option `threads` is " + std::to_string(threads) +
                                          ", but at most " + std::to_string(most_threads) +
                                          " are allowed");
  }
  return threads > 0 ? threads : std::max(host->cores, 1U);
}

struct Instance {
  Instance(spw::Host services, const spw::Options& options)
      : host(services),
        runner(choose_math(options.text("instructions")), thread_count(host, options)),
        copies(host, 1e6 * static_cast<double>(options.integer("simulate_link"))) {}

  void run(const spw_run& work) {
    end_run();
    run_start_ns = host.now_ns();
    if (runner.run({work.operations, work.operation_count}, work.scratch)) end_run();
  }
  void end_run() {
    if (!run_start_ns) return;
    runner.finish();
    host.trace("cpu compute", "run", *run_start_ns, host.now_ns());
    run_start_ns.reset();
  }

  spw::Host host;
  std::optional<uint64_t> run_start_ns;
  Regions regions;
  // Last, so that they stop before the regions go.
  Runner runner;
  CopyQueue copies;
};

using Event = std::atomic<uint64_t>;  // a point in the copy queue

Instance& instance(void* self) { return *static_cast<Instance*>(self); }

spw_status query_event(void* self, void* event, int32_t block, int32_t* reached, spw_error* error) {
  return spw::guard(error, [&] {
    *reached = instance(self).copies.reached(*static_cast<Event*>(event), block != 0) ? 1 : 0;
  });
}

constexpr spw_kernels kernels_table{
    .size = sizeof(spw_kernels),
    .describe = [](void* self, spw_device* device, spw_error*) -> spw_status {
      const Runner& runner = instance(self).runner;
      spw_device ours{sizeof ours, SPW_DEVICE_IS_HOST | SPW_DEVICE_EXPERTS_IN_BACKGROUND};
      std::snprintf(ours.name, sizeof ours.name, "CPU (%s, %d thread%s)", runner.instructions(),
                    static_cast<int>(runner.threads()), runner.threads() == 1 ? "" : "s");
      spw::copy_sized(device, &ours);
      return SPW_OK;
    },
    .reserve_region =
        [](void* self, uint64_t most_bytes, void** region, spw_error* error) {
          return spw::guard(error, [&] { *region = instance(self).regions.reserve(most_bytes); });
        },
    .resize_region =
        [](void* self, void* region, uint64_t bytes, spw_error* error) {
          return spw::guard(error, [&] { instance(self).regions.resize(region, bytes); });
        },
    .release_region = [](void* self, void* region) { instance(self).regions.release(region); },
    .register_memory = [](void*, void* address, uint64_t, int32_t, void** device_address,
                          spw_error*) -> spw_status {
      *device_address = address;
      return SPW_OK;
    },
    .unregister_memory = [](void*, void*) {},
    .create_event =
        [](void*, void** event, spw_error* error) {
          return spw::guard(error, [&] { *event = new Event(0); });
        },
    .destroy_event = [](void*, void* event) { delete static_cast<Event*>(event); },
    .record_event =
        [](void* self, int32_t queue, void* event, spw_error* error) {
          return spw::guard(error, [&] {
            if (queue == SPW_QUEUE_COMPUTE) instance(self).end_run();
            *static_cast<Event*>(event) = queue == SPW_QUEUE_COPY ? instance(self).copies.end() : 0;
          });
        },
    .await_event = [](void* self, int32_t queue, void* event, spw_error* error) -> spw_status {
      int32_t reached = 0;
      return queue == SPW_QUEUE_COPY ? SPW_OK : query_event(self, event, 1, &reached, error);
    },
    .query_event = query_event,
    .copy =
        [](void* self, int32_t queue, const spw_copy* copy, spw_error* error) {
          return spw::guard(error, [&] {
            if (queue == SPW_QUEUE_COPY) return instance(self).copies.add(spw::read_sized(copy));
            instance(self).end_run();
            copy_now(spw::read_sized(copy));
          });
        },
    .check =
        [](void*, const spw_operation* operation, spw_error* error) {
          return spw::guard(error, [&] { spw::check_operation(*operation, spw::Formats::mask); });
        },
    .scratch_bytes =
        [](void*, const spw_operation* operation) { return Runner::scratch_bytes(*operation); },
    .packed_bytes =
        [](void*, uint64_t tokens, uint64_t columns, uint64_t weight_types) {
          return tokens * PackedLayout(columns, weight_types).token_bytes();
        },
    .run =
        [](void* self, const spw_run* run, spw_error* error) {
          return spw::guard(error, [&] { instance(self).run(spw::read_sized(run)); });
        }};

constexpr std::array cpu_options{
    spw_option{"threads", SPW_OPTION_INTEGER, "0",
               "Threads that compute; 0 is one for each core that the process may use"},
    spw_option{"instructions", SPW_OPTION_TEXT, "auto", "auto, portable, avx2, avxvnni or avx512"},
    spw_option{"simulate_link", SPW_OPTION_INTEGER, "0",
               "As a device, take weights at this many MB/s; 0 is no limit"},
};

}  // namespace
}  // namespace cpu

const spw_plugin* spw_plugin_entry() {
  static constexpr spw_plugin plugin = spw::make_plugin<cpu::Instance>(
      "kernels-cpu", "Computes on the CPU, with AVX2 or AVX-512 where it has them",
      cpu::cpu_options, [](const char* id) -> const void* {
        return std::string_view(id) == SPW_KERNELS_INTERFACE ? &cpu::kernels_table : nullptr;
      });
  return &plugin;
}
