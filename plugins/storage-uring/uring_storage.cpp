// Reads past the page cache, with deep queues, from every drive that holds a copy.
#include <array>

#include "spillway/reader_pool.hpp"
#include "uring_reader.hpp"

namespace spw::uring {

namespace {

// So that all drives' requests fit in the largest ring that io_uring offers.
constexpr size_t most_copies = 31;

Settings read_settings(const Options& options) {
  const size_t copies = options.paths("copies").size();
  if (copies > most_copies) {
    throw Failure(SPW_BAD_INPUT, "the option copies lists " + std::to_string(copies) +
                                     " places; the most is " + std::to_string(most_copies));
  }
  return {round_up(integer_between(options, "request_size", page_bytes, 64 << 20), page_bytes),
          integer_between(options, "depth", 1, 1024),
          integer_between(options, "threads", 1, 256),
          copies + 1,
          {options.integer("simulate_bandwidth"),
           integer_between(options, "simulate_latency_us", 0, 10'000'000) * 1000}};
}

// The same reads as UringReader makes, by threads that block.
class BlockingReads {
 public:
  BlockingReads(Host host, const Settings& settings)
      : host_(host),
        drives_(settings.drives, Drive(settings.throttle)),
        pool_(settings.threads * settings.drives, settings.piece_bytes,
              [this](const Piece& piece) { transfer(piece); }) {}

  Reader& reader() { return pool_; }

 private:
  void transfer(const Piece& piece) {
    std::unique_lock lock(mutex_);
    const uint64_t start = host_.now_ns();
    const auto& shard = static_cast<const CopiedShard&>(*piece.shard);
    const Copy& copy = shard.soonest(drives_, piece.bytes, start);
    const uint64_t due = drives_[copy.drive].start(piece.bytes, start);
    lock.unlock();
    spw_error error;
    const spw_status status = guard(&error, [&] {
      for (uint64_t done = 0; done < piece.bytes;) {
        const Folds::Place place = shard.folds.place_of(piece.offset + done);
        const uint64_t bytes = std::min(place.bytes, piece.bytes - done);
        copy.file.read(place.offset, bytes, piece.destination + done);
        done += bytes;
      }
      std::this_thread::sleep_for(std::chrono::nanoseconds(due - std::min(due, host_.now_ns())));
    });
    lock.lock();
    drives_[copy.drive].finish(piece.bytes, host_.now_ns());
    if (status != SPW_OK) throw Failure(status, error.message);
  }

  Host host_;
  std::mutex mutex_;
  std::vector<Drive> drives_;
  ReaderPool pool_;
};

class UringStorage final : public Storage {
 public:
  UringStorage(Host host, const Options& options)
      : Storage(host),
        settings_(read_settings(options)),
        places_(options.paths("copies")),
        direct_(options.flag("direct")) {
    for (const std::string& place : places_) {
      if (access(place.c_str(), R_OK) == 0) continue;
      throw Failure(SPW_BAD_INPUT, "the option copies names " + place + ": " + error_text());
    }
    try {
      uring_.emplace(host, settings_);
    } catch (const Failure& refusal) {
      host.log(SPW_LOG_WARNING, std::string("io_uring is refused here (") + refusal.what() +
                                    "), so threads do the reading.");
      blocking_.emplace(host, settings_);
    }
  }

  std::unique_ptr<Shard> open(const std::string& path) override {
    auto shard = std::make_unique<CopiedShard>(path, places_, host());
    if (settings_.throttle.active()) shard->unfold();
    for (Copy& copy : shard->copies) {
      if (direct_ && copy.file.go_direct()) {
        shard->alignment = page_bytes;
      } else if (!settings_.throttle.active()) {
        shard->flags = SPW_SHARD_CACHED;
      }
      if (direct_ && copy.file.alignment() == 1 && !copy.file.in_ram()) {
        host().log(SPW_LOG_WARNING, "The file system of " + copy.file.path() +
                                        " refuses O_DIRECT, so reads go through the page cache.");
      }
    }
    return shard;
  }

  void register_buffer(std::span<std::byte> buffer, int32_t memory) override {
    if (uring_ && memory == SPW_MEMORY_HOST) uring_->register_buffer(buffer);
  }
  void unregister_buffer(void* address) noexcept override {
    if (uring_) uring_->unregister_buffer(address);
  }
  Reader& reader() override { return uring_ ? *uring_ : blocking_->reader(); }

 private:
  Settings settings_;
  std::vector<std::string> places_;
  bool direct_;
  std::optional<UringReader> uring_;
  std::optional<BlockingReads> blocking_;
};

constexpr std::array uring_options{
    spw_option{"copies", SPW_OPTION_PATHS, "[]",
               "Copies of the model on other drives, as files or as the folders that hold them"},
    spw_option{"direct", SPW_OPTION_FLAG, "true", "Bypass the page cache with O_DIRECT"},
    spw_option{"request_size", SPW_OPTION_SIZE, "1MiB", "The most that one request reads"},
    spw_option{"depth", SPW_OPTION_INTEGER, "64", "Requests under way at each drive"},
    spw_option{"threads", SPW_OPTION_INTEGER, "8", "Threads for reads that need the CPU"},
    spw_option{"simulate_bandwidth", SPW_OPTION_SIZE, "0",
               "Slow each drive to this many bytes a second, such as 7GB; 0 is no limit"},
    spw_option{"simulate_latency_us", SPW_OPTION_INTEGER, "0",
               "Hold each request for at least this many microseconds"},
};

}  // namespace

}  // namespace spw::uring

const spw_plugin* spw_plugin_entry() {
  using spw::uring::UringStorage;
  static constexpr spw_plugin plugin = spw::make_plugin<UringStorage>(
      "storage-uring", "Streams from drives with io_uring and O_DIRECT", spw::uring::uring_options,
      spw::Storage::find_interface<UringStorage>);
  return &plugin;
}
