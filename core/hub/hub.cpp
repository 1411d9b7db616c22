#include "hub/hub.hpp"

#include <optional>

#include "base/log.hpp"
#include "hub/download.hpp"
#include "hub/preview.hpp"
#include "model/describe.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;

fs::path entry_path(const RepositoryCache& cache, const Listing& listing, const Selection& chosen) {
  const fs::path folder = cache.snapshot(listing.commit);
  return chosen.entry.empty() ? folder : folder / chosen.entry;
}

std::optional<fs::path> find_cached(const ModelName& name, const RepositoryCache& cache) {
  for (const Listing& listing : cache.snapshots()) {
    const auto read = [&](const RepositoryFile& file) {
      return read_cached_text(cache.snapshot(listing.commit) / file.path);
    };
    try {
      return entry_path(cache, listing, select_files(name, listing, read));
    } catch (const Failure& lacking) {
      debug("snapshot {} does not serve: {}", listing.commit, lacking.what());
    }
  }
  return std::nullopt;
}

// Brings the cache up to the hub's main branch.
class Fetch {
 public:
  Fetch(const ModelName& name, const HubSettings& settings, const RepositoryCache& cache,
        const HubProgress& progress)
      : name_(name),
        settings_(settings),
        cache_(cache),
        progress_(progress),
        repository_(settings, name.repository, [this] { report(); }) {}

  // `cached` serves when the hub does not say what is current.
  fs::path run(const std::optional<fs::path>& cached) {
    try {
      listing_ = cached ? repository_.list() : repository_.list_patiently();
    } catch (const Failure& failure) {
      if (!cached || abandoned_) throw;
      warn("using the cached copy of {} without looking for a newer one: {}", name_.repository,
           failure.what());
      return *cached;
    }
    const Selection selection = select();
    if (const uint64_t missing = missing_bytes(selection.files); missing != 0) {
      cache_.prepare(missing);
      // Refuses what loading the model would refuse.
      if (missing >= settings_.preview_bytes) outline_model(preview_model(repository_, selection));
      inform("Downloading {} of {}{}{} into {}", decimal_size(missing), name_.repository,
             selection.entry.empty() ? "" : "/", selection.entry, settings_.cache.string());
    }
    download(selection.files, /*shown=*/true);
    cache_.publish(listing_.commit, selection.files);
    return entry_path(cache_, listing_, selection);
  }

  ModelFiles headers() {
    listing_ = repository_.list_patiently();
    return preview_model(repository_, select());
  }

 private:
  Selection select() {
    return select_files(name_, listing_, [this](const RepositoryFile& file) {
      download({file});
      return read_cached_text(cache_.has_blob(file) ? cache_.blob(file)
                                                    : cache_.snapshot(listing_.commit) / file.path);
    });
  }

  uint64_t missing_bytes(const std::vector<RepositoryFile>& files) const {
    uint64_t bytes = 0;
    for (const RepositoryFile& file : files) bytes += cache_.missing_bytes(listing_.commit, file);
    return bytes;
  }

  void download(std::vector<RepositoryFile> files, bool shown = false) {
    std::erase_if(files, [this](const RepositoryFile& file) {
      return cache_.has_blob(file) || cache_.has_in_snapshot(listing_.commit, file);
    });
    if (files.empty()) return;
    cache_.prepare(missing_bytes(files));
    for (const RepositoryFile& file : files) total_ += shown ? file.bytes : 0;
    uint64_t finished = 0;
    for (const RepositoryFile& file : files) {
      download_blob(repository_, cache_, file, [&](uint64_t bytes) {
        done_ = finished + bytes;
        report();
      });
      finished += file.bytes;
    }
    if (shown) progress_(activity, total_, total_);
  }

  // The end is reported once, when all is verified. Before the total is known, nothing is done.
  void report() {
    abandoned_ = true;
    progress_(activity, total_ == 0 ? 0 : std::min(done_, total_ - 1), total_);
    abandoned_ = false;
  }

  static constexpr std::string_view activity = "downloading";

  const ModelName& name_;
  const HubSettings& settings_;
  const RepositoryCache& cache_;
  const HubProgress& progress_;
  Repository repository_;
  Listing listing_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
  bool abandoned_ = false;  // by an exception from `progress_`
};

[[noreturn]] void refuse_offline(std::string_view name, const HubSettings& settings) {
  refuse("HF_HUB_OFFLINE is set, and {} has no whole copy of {}. Unset it to download one.",
         settings.cache.string(), name);
}

}  // namespace

fs::path fetch_model(std::string_view name, const HubSettings& settings,
                     const HubProgress& progress) {
  const ModelName parsed = ModelName::parse(name);
  const RepositoryCache cache(settings.cache, parsed.repository);
  const std::optional<fs::path> cached = find_cached(parsed, cache);
  if (settings.offline) {
    if (cached) return *cached;
    refuse_offline(name, settings);
  }
  return Fetch(parsed, settings, cache, progress).run(cached);
}

std::variant<fs::path, ModelFiles> glance_at_model(std::string_view name,
                                                   const HubSettings& settings,
                                                   const HubProgress& progress) {
  const ModelName parsed = ModelName::parse(name);
  const RepositoryCache cache(settings.cache, parsed.repository);
  if (const auto cached = find_cached(parsed, cache)) return *cached;
  if (settings.offline) refuse_offline(name, settings);
  return Fetch(parsed, settings, cache, progress).headers();
}

}  // namespace spillway
