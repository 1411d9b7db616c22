#include "hub/hub.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/log.hpp"
#include "hub/download.hpp"
#include "model/describe.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;

struct CachedCopy {
  std::string commit;
  std::string entry;  // as in ChosenFiles

  fs::path path(const RepositoryCache& cache) const {
    return entry.empty() ? cache.snapshot(commit) : cache.snapshot(commit) / entry;
  }
};

// The best first.
std::vector<CachedCopy> cached_copies(const ModelName& name, const RepositoryCache& cache) {
  std::vector<CachedCopy> copies;
  for (const Listing& listing : cache.snapshots(name.revision_or_main())) {
    const auto read = [&](const RepositoryFile& file) {
      return read_cached_text(cache.snapshot(listing.commit) / file.path);
    };
    try {
      copies.push_back({listing.commit, select_files(name, listing, read).entry});
    } catch (const Failure& lacking) {
      debug("snapshot {} does not serve: {}", listing.commit, lacking.what());
    }
  }
  return copies;
}

// A model's files on the hub, from which only its headers are read.
class RemoteFiles final : public ByteSource {
 public:
  RemoteFiles(Repository& repository, const ChosenFiles& selection)
      : repository_(repository), selection_(selection) {}

  ModelFiles headers() { return read_model_files(*this, path_of(selection_.entry)); }

  File open(const std::string& path) override {
    for (uint32_t i = 0; i < selection_.files.size(); ++i) {
      if (path_of(selection_.files[i].path) == path) return {i, selection_.files[i].bytes};
    }
    refuse("there is no {}.", path);
  }

  void read(uint32_t shard, uint64_t offset, std::span<std::byte> out) override {
    repository_.read(selection_.files.at(shard), offset, out.size(), [&](std::string_view data) {
      std::memcpy(out.data(), data.data(), data.size());
      out = out.subspan(data.size());
    });
  }

 private:
  std::string path_of(const std::string& file) const {
    return fmt::format("{}{}/{}", hub_prefix, repository_.name(), file);
  }

  Repository& repository_;
  const ChosenFiles& selection_;
};

// Finds a model in the cache, or brings it there.
class Fetch {
 public:
  Fetch(std::string_view name, const HubSettings& settings, const HubProgress& progress)
      : name_(ModelName::parse(name)),
        settings_(settings),
        cache_(settings.cache, name_.repository),
        progress_(progress),
        repository_(settings, name_, [this] { report(); }) {}

  fs::path whole() {
    if (const auto cached = consult_hub()) return *cached;
    if (const uint64_t missing = missing_bytes(selection_.files); missing != 0) {
      cache_.prepare(missing);
      // Refuses what loading the model would refuse.
      if (missing >= settings_.preview_bytes) outline_model(remote_.headers());
      inform("Downloading {} of {}{}{} into {}", decimal_size(missing), name_.repository,
             selection_.entry.empty() ? "" : "/", selection_.entry, settings_.cache.string());
    }
    download(selection_.files, /*shown=*/true);
    cache_.publish(name_.revision_or_main(), listing_.commit, selection_.files);
    return selected_path();
  }

  std::variant<fs::path, ModelFiles> headers() {
    if (const auto cached = consult_hub()) return *cached;
    const auto is_cached = [this](const RepositoryFile& file) {
      return cache_.has_in_snapshot(listing_.commit, file);
    };
    if (std::ranges::all_of(selection_.files, is_cached)) return selected_path();
    return remote_.headers();
  }

 private:
  // Selects the model's files on the hub, unless a cached copy is to serve in their place.
  std::optional<fs::path> consult_hub() {
    const std::vector<CachedCopy> copies = cached_copies(name_, cache_);
    if (settings_.offline) {
      if (!copies.empty()) return copies.front().path(cache_);
      refuse("HF_HUB_OFFLINE is set, and {} has no whole copy of {}. Unset it to download one.",
             settings_.cache.string(), name_.text());
    }
    try {
      listing_ = copies.empty() || settings_.must_reach_hub ? repository_.list_patiently()
                                                            : repository_.list();
      selection_ = select();
    } catch (const Failure& failure) {
      if (copies.empty() || abandoned_ || settings_.must_reach_hub) throw;
      const fs::path path = copies.front().path(cache_);
      warn("using the cached copy {}: {}", path.string(), failure.what());
      return path;
    }
    const uint64_t missing = missing_bytes(selection_.files);
    if (missing == 0 || !name_.revision.empty()) return std::nullopt;
    const std::optional<CachedCopy> older = older_copy(copies);
    if (!older) return std::nullopt;
    ModelName newest = name_;
    newest.revision = "main";
    inform("Using the cached copy of {}, which has changed on the hub. To update it ({}), name {}.",
           name_.repository, decimal_size(missing), newest.text());
    return older->path(cache_);
  }

  // Of the selected model, perhaps under a name that is gone. Another quant is no copy of it.
  std::optional<CachedCopy> older_copy(const std::vector<CachedCopy>& copies) const {
    ModelName exact = name_;
    exact.quant = selection_.entry;
    for (const CachedCopy& copy : cached_copies(exact, cache_)) {
      if (copy.entry != selection_.entry) continue;
      // One of the hub's own commit only lacks a file, or has one cut short.
      return copy.commit != listing_.commit ? std::optional(copy) : std::nullopt;
    }
    for (const CachedCopy& copy : copies) {
      if (!copy.entry.empty() && !listing_.files.contains(copy.entry)) return copy;
    }
    return std::nullopt;
  }

  fs::path selected_path() const {
    return CachedCopy{listing_.commit, selection_.entry}.path(cache_);
  }

  ChosenFiles select() {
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

  ModelName name_;
  const HubSettings& settings_;
  RepositoryCache cache_;
  const HubProgress& progress_;
  Repository repository_;
  Listing listing_;
  ChosenFiles selection_;
  RemoteFiles remote_{repository_, selection_};
  uint64_t done_ = 0;
  uint64_t total_ = 0;
  bool abandoned_ = false;  // by an exception from `progress_`
};

}  // namespace

fs::path fetch_model(std::string_view name, const HubSettings& settings,
                     const HubProgress& progress) {
  return Fetch(name, settings, progress).whole();
}

std::variant<fs::path, ModelFiles> glance_at_model(std::string_view name,
                                                   const HubSettings& settings,
                                                   const HubProgress& progress) {
  return Fetch(name, settings, progress).headers();
}

}  // namespace spillway
