#include "tiers/road_survey.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <thread>

#include "base/log.hpp"
#include "base/machine.hpp"
#include "base/units.hpp"
#include "base/whole_file.hpp"
#include "spillway/formats.hpp"
#include "spillway/operations.hpp"

namespace spillway {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Roads, device, device_flops, link, host, host_flops, link_shared,
                                   host_shared)

namespace {

#ifdef __SANITIZE_THREAD__
// The sanitizer keeps four bytes beside each one touched, which no budget counts.
constexpr uint64_t full_sample_bytes = 64 * MiB;
#else
// Far larger than the last-level caches of GPUs and desktop CPUs.
constexpr uint64_t full_sample_bytes = GiB;
#endif
constexpr uint64_t sample_columns = 8192;
constexpr uint64_t sample_row_bytes = sample_columns / spw::Q4_K::weights * sizeof(spw::Q4_K);
constexpr double trial_seconds = 0.05;
// Decoding hangs on this trial. A short one misses the rare stalls that hold up all of the threads.
constexpr double shared_trial_seconds = 0.18;
// For about this long the host rests between its shares, while the device does the rest of a layer.
constexpr double rest_seconds = 300e-6;

// `bytes` of Q4_K weights times `tokens` tokens, with buffers of its own. Each run takes the next
// `bytes` of the weights.
class SampleProduct {
 public:
  SampleProduct(KernelSet& kernels, std::span<std::byte> weights, uint64_t bytes, uint64_t tokens)
      : kernels_(kernels),
        weights_(weights),
        rows_(whole_rows(bytes)),
        tokens_(tokens),
        memory_(kernels, GiB) {
    const uint64_t types = uint64_t{1} << SPW_TYPE_Q4_K;
    const spw_attribute mask{"weight_types", static_cast<double>(types)};
    const uint64_t in_bytes = tokens * sample_columns * sizeof(float);
    const uint64_t out_bytes = spw::round_up(tokens * rows_ * sizeof(float), device_alignment);
    std::byte* const in = memory_.data();
    const spw_operand packed{in + in_bytes + out_bytes, tokens, sample_columns, 0, SPW_TYPE_PACKED};
    pack_ = {SPW_PACK, {packed, spw::floats(in, tokens, sample_columns)}, {mask}};
    project_ = {SPW_PROJECT,
                {spw::floats(in + in_bytes, tokens, rows_),
                 packed,
                 {weights.data(), rows_, sample_columns, sample_row_bytes, SPW_TYPE_Q4_K}},
                {mask}};
    const uint64_t used = spw::round_up(
        in_bytes + out_bytes + kernels.packed_bytes(tokens, sample_columns, types), page_bytes);
    scratch_ = {in + used, std::max(kernels.scratch_bytes(pack_.view()),
                                    kernels.scratch_bytes(project_.view()))};
    memory_.resize(used + scratch_.size());
    // Any finite numbers will do, and the weights' bytes are some.
    kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_WITHIN_DEVICE, in, weights.data(),
                                              sample_columns * sizeof(float), tokens,
                                              sample_columns * sizeof(float), 0));
  }

  void run() {
    const uint64_t step = rows_ * sample_row_bytes;
    project_.operands[SPW_PROJECT_WEIGHTS].data =
        &weights_[runs_++ % (weights_.size() / step) * step];
    const std::array operations{pack_.view(), project_.view()};
    kernels_.run(operations, scratch_);
  }
  double bytes() const { return static_cast<double>(rows_ * sample_row_bytes); }
  double flops() const { return static_cast<double>(2 * rows_ * sample_columns * tokens_); }

  double runs_per_second() {
    run();
    kernels_.finish(SPW_QUEUE_COMPUTE);
    const uint64_t start_ns = now_ns();
    int runs = 0;
    for (int batch = 1; seconds_since(start_ns) < trial_seconds / 2; batch *= 2) {
      for (int i = 0; i < batch; ++i, ++runs) run();
      kernels_.finish(SPW_QUEUE_COMPUTE);
    }
    return runs / seconds_since(start_ns);
  }

  // Counts only the time in the runs, each of which starts from rest.
  double rested_runs_per_second(double seconds) {
    double busy_seconds = 0;
    int runs = 0;
    for (; busy_seconds < seconds; ++runs) {
      for (const uint64_t rest_ns = now_ns(); seconds_since(rest_ns) < rest_seconds;) continue;
      const uint64_t start_ns = now_ns();
      run();
      kernels_.finish(SPW_QUEUE_COMPUTE);
      busy_seconds += seconds_since(start_ns);
    }
    return runs / busy_seconds;
  }

 private:
  // Tensor cores are several times slower on ragged shapes, which tiles do not have.
  static uint64_t whole_rows(uint64_t bytes) {
    const uint64_t rows = bytes / sample_row_bytes;
    return rows >= 256 ? rows / 256 * 256 : rows;
  }

  KernelSet& kernels_;
  std::span<std::byte> weights_;
  uint64_t runs_ = 0;
  uint64_t rows_;
  uint64_t tokens_;
  Region memory_;
  spw::Operation pack_;
  spw::Operation project_;
  std::span<std::byte> scratch_;
};

// Copies of one tile each, from all over `source`, that can be counted while they run.
class SampleCopies {
 public:
  SampleCopies(KernelSet& device, const Pages& source, std::byte* destination, uint64_t tile_bytes,
               uint64_t count)
      : tile_bytes_(tile_bytes), start_ns_(now_ns()) {
    for (uint64_t i = 0; i < count; ++i) {
      const std::byte* from = source.data() + i % (source.size() / tile_bytes) * tile_bytes;
      device.copy(SPW_QUEUE_COPY, make_copy(SPW_COPY_TO_DEVICE, destination, from, tile_bytes));
      done_.emplace_back(device).record(SPW_QUEUE_COPY);
    }
  }

  double rate_so_far() {
    const double seconds = seconds_since(start_ns_);
    const auto count = std::ranges::count_if(done_, [](Event& event) { return event.reached(); });
    return static_cast<double>(count * tile_bytes_) / seconds;
  }
  double final_rate() {
    done_.back().wait();
    return rate_so_far();
  }

 private:
  uint64_t tile_bytes_;
  uint64_t start_ns_;
  std::deque<Event> done_;
};

// A server's cache would hold a good part of the usual sample, and flatter the host.
uint64_t host_sample_bytes(const SurveyGround& ground, uint64_t sample_bytes) {
  const auto cache_bytes = static_cast<uint64_t>(std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), 0L));
  if (ground.host == nullptr || sample_bytes < full_sample_bytes) return sample_bytes;
  return std::clamp(std::min(12 * cache_bytes, ground.host_bytes / 3), sample_bytes,
                    4 * sample_bytes);
}

// With bytes that are finite as weights and as activations.
void fill_sample(const Pages& sample) {
  const uint64_t part = spw::divide_up(sample.size(), usable_cores());
  std::vector<std::jthread> threads;
  for (uint64_t start = 0; start < sample.size(); start += part) {
    threads.emplace_back([&sample, start, part] {
      std::memset(sample.data() + start, 0x25, std::min(part, sample.size() - start));
    });
  }
}

Roads measure_roads(const SurveyGround& ground, uint64_t sample_bytes) {
  KernelSet& device = ground.device;
  const uint64_t tile_bytes = sample_bytes / 32;
  // About what the host gets of one layer, so that waking its threads counts as it will then.
  const uint64_t share_bytes = 4 * tile_bytes;
  Pages sample(host_sample_bytes(ground, sample_bytes), ground.pages);
  fill_sample(sample);
  sample.pin(device);
  Region resident(device, sample_bytes + page_bytes);
  resident.resize(sample_bytes + page_bytes);
  device.copy(SPW_QUEUE_COPY,
              make_copy(SPW_COPY_TO_DEVICE, resident.data(), sample.data(), sample_bytes));
  device.finish(SPW_QUEUE_COPY);

  Roads roads;
  const auto copies = [&](uint64_t count) {
    return SampleCopies(device, sample, resident.data(), tile_bytes, count);
  };
  for (int trial = 0; trial < 2; ++trial)
    roads.link = std::max(roads.link, copies(24).final_rate());
  const auto flops = [&](KernelSet& kernels, std::byte* weights, uint64_t tokens) {
    SampleProduct product(kernels, {weights, sample_bytes}, tile_bytes, tokens);
    return product.runs_per_second() * product.flops();
  };
  SampleProduct decoding(device, {resident.data(), sample_bytes},
                         device.is_host() ? tile_bytes : sample_bytes, 1);
  roads.device = decoding.runs_per_second() * decoding.bytes();
  roads.device_flops = flops(device, resident.data(),
                             device.is_host() ? 16 : 2048 * sample_bytes / full_sample_bytes);
  if (ground.host == nullptr) return roads;

  SampleProduct product(*ground.host, {sample.data(), sample.size()}, share_bytes, 1);
  roads.host = product.rested_runs_per_second(trial_seconds) * product.bytes();
  roads.host_flops = flops(*ground.host, sample.data(), most_host_tokens);
  // A small sample is soon measured, and says little however long that takes.
  const double seconds = sample_bytes < full_sample_bytes ? trial_seconds : shared_trial_seconds;
  const double busy_seconds = 1.2 * (seconds + product.bytes() / roads.host);
  const auto count = static_cast<uint64_t>(busy_seconds * roads.link) / share_bytes + 1;
  SampleCopies beside(device, sample, resident.data(), share_bytes, std::min<uint64_t>(count, 400));
  roads.host_shared = product.rested_runs_per_second(seconds) * product.bytes();
  const double link_so_far = beside.rate_so_far();
  const double link_in_all = beside.final_rate();
  roads.link_shared = link_so_far > 0 ? link_so_far : link_in_all;
  return roads;
}

std::filesystem::path roads_file() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  if (cache != nullptr && *cache == '/')
    return std::filesystem::path(cache) / "spillway/roads.json";
  if (home != nullptr) return std::filesystem::path(home) / ".cache/spillway/roads.json";
  return {};
}

// A cache that cannot be written only costs another survey.
void save_roads(const std::filesystem::path& file, const nlohmann::json& known) {
  std::error_code ignored;
  std::filesystem::create_directories(file.parent_path(), ignored);
  try {
    WholeFile(file).write(known.dump(1));
  } catch (const Failure& failure) {
    debug("{}", failure.what());
  }
}

}  // namespace

Roads survey_roads(const SurveyGround& ground, bool afresh) {
  // A home folder may be shared between machines.
  std::array<char, 256> machine{};
  gethostname(machine.data(), machine.size() - 1);
  const std::string key =
      fmt::format("{}; {}; {} cores; {}", machine.data(), ground.device.describe().name,
                  usable_cores(), ground.settings);
  const std::filesystem::path file = roads_file();
  nlohmann::json known = nlohmann::json::parse(std::ifstream(file), nullptr, false);
  if (!known.is_object()) known = nlohmann::json::object();
  try {
    if (!afresh) return known.at(key).get<Roads>();
  } catch (const nlohmann::json::exception&) {
    known.erase(key);
  }

  uint64_t sample_bytes = full_sample_bytes;
  while (sample_bytes > MiB &&
         3 * sample_bytes > std::min(ground.device_bytes, ground.host_bytes)) {
    sample_bytes /= 2;
  }
  const Roads roads = measure_roads(ground, sample_bytes);
  if (2 * sample_bytes >= full_sample_bytes && !file.empty()) {
    known[key] = roads;
    save_roads(file, known);
  }
  return roads;
}

double survey_drive(Storage& storage, const Weights& weights, const Plan& plan) {
  std::vector<Extent> extents;
  uint64_t slot = 0;
  const auto add = [&](const Extent& extent) {
    const uint64_t bytes = spw::round_up(storage.aligned(extent).bytes, page_bytes);
    if (bytes > plan.host_ring) return;
    extents.push_back(storage.aligned(extent));
    slot = std::max(slot, bytes);
  };
  for (size_t id = 0; id < weights.tiles.size(); ++id) {
    if (plan.placements[id].tier == Tier::storage) add(weights.tiles[id].extent);
  }
  for (const ExpertLayer& layer : weights.experts) {
    for (uint32_t i = 0; i < layer.count && plan.expert_weights[Tier::storage] > 0; ++i) {
      add(layer.extent(layer.first + i, 0));
    }
  }
  if (extents.empty()) return 0;

  const Pages ring(plan.host_ring);
  std::memset(ring.data(), 0, ring.size());
  const StorageRegistration registration(storage, ring.data(), ring.size());
  std::vector<uint64_t> free_slots(plan.host_ring / slot);
  std::iota(free_slots.begin(), free_slots.end(), 0);
  const size_t slots = free_slots.size();
  uint64_t bytes = 0;
  const uint64_t start_ns = now_ns();
  for (const Extent& extent : extents) {
    while (free_slots.empty()) storage.poll(1'000'000, free_slots);
    if (seconds_since(start_ns) > 6 * trial_seconds) break;
    storage.submit(extent, ring.data() + free_slots.back() * slot, free_slots.back());
    free_slots.pop_back();
    bytes += extent.bytes;
  }
  while (free_slots.size() < slots) storage.poll(1'000'000, free_slots);
  return static_cast<double>(bytes) / seconds_since(start_ns);
}

}  // namespace spillway
