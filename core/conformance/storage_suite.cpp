#include "conformance/storage_suite.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <future>
#include <thread>

#include "base/units.hpp"
#include "conformance/other_size.hpp"
#include "conformance/storage_session.hpp"
#include "plugin/kernel_set.hpp"

namespace spillway::conformance {

namespace {

constexpr PatternFile long_file{"long.bin", 5 * MiB + 12345, 1};
constexpr PatternFile short_file{"short.bin", 700, 2};
constexpr uint64_t long_pages = spw::round_up(long_file.bytes, page_bytes);
constexpr int canary = 0xa5;

void require_canary(const std::byte* data, uint64_t count, std::string_view when) {
  if (std::count(data, data + count, std::byte{canary}) != static_cast<ptrdiff_t>(count)) {
    fail("memory was written {}.", when);
  }
}

// The plugin's own failure. A hang or a stray tag is no Failure, and so passes through.
template <class Body>
Failure storage_failure_of(std::string_view what, Body&& body) {
  try {
    body();
  } catch (const Failure& failure) {
    return failure;
  }
  fail("{} did not fail.", what);
}

void require_named(const Failure& failure, const PatternFile& file) {
  if (std::string_view(failure.what()).find(file.name) != std::string_view::npos) return;
  fail("the error \"{}\" does not name {}.", failure.what(), file.name);
}

// A session with the long file open, and a buffer that holds it.
struct LongRead : StorageSession {
  using StorageSession::StorageSession;

  // Reads that cover the file in order, `step` bytes each.
  std::vector<spw_read> slices(uint64_t step) {
    std::vector<spw_read> reads;
    for (uint64_t offset = 0; offset < long_file.bytes; offset += step) {
      reads.push_back(
          make_read(shard, offset, std::min(step, long_file.bytes - offset), data + offset));
    }
    return reads;
  }
  void require_whole() const { long_file.require_at(data, 0, long_file.bytes); }
  void read_whole() {
    read(shard, 0, long_file.bytes, data);
    require_whole();
  }
  // Stragglers would land in the pause.
  void require_left_alone(std::string_view when) const {
    std::memset(data, canary, long_pages);
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    require_canary(data, long_pages, when);
  }

  spw_shard shard = open(long_file);
  std::byte* data = buffer(long_pages);
};

}  // namespace

void write_storage_files(const std::filesystem::path& folder) {
  long_file.write(folder);
  short_file.write(folder);
}

std::vector<StorageCase> storage_cases() {
  using enum StorageCase::Needs;
  std::vector<StorageCase> cases;
  const auto add = [&](std::string_view name, auto run) { cases.push_back({name, run}); };

  add("DescribesAShard", [](const StorageSubject& subject) {
    StorageSession session(subject);
    const spw_shard shard = session.open(long_file);
    const bool bound = (shard.flags & SPW_SHARD_SIZE_IS_BOUND) != 0;
    if (bound ? shard.bytes < long_file.bytes : shard.bytes != long_file.bytes) {
      fail("a file of {} bytes is said to have {}.", long_file.bytes, shard.bytes);
    }
    if (!std::has_single_bit(shard.alignment) || shard.alignment > page_bytes) {
      fail("the alignment {} is no power of two up to {}.", shard.alignment, page_bytes);
    }
    if (shard.in_place != nullptr) {
      long_file.require_at(static_cast<const std::byte*>(shard.in_place), 0, long_file.bytes);
    }
  });

  add("DescribesAShardWithinTheCallersSize", [](const StorageSubject& subject) {
    for (const uint32_t size :
         {uint32_t{offsetof(spw_shard, in_place)}, OtherSize<spw_shard>::longer}) {
      OtherSize shard(spw_shard{}, size);
      const bool filled =
          shard.accepted_by([&](spw_shard* out) { StorageSession(subject).open(long_file, out); });
      shard.require_honoured("spw_shard");
      if (filled && shard->bytes < long_file.bytes) {
        fail("an spw_shard of {} bytes was not filled in.", size);
      }
    }
  });

  add("TakesNoFieldBeyondTheSizeOfARead", [](const StorageSubject& subject) {
    uint32_t flag = 0;
    LongRead session(subject);
    OtherSize read(session.make_read(session.shard, 0, long_file.bytes, session.data),
                   offsetof(spw_read, done_flag));
    read->done_flag = &flag;
    if (!read.accepted_by([&](const spw_read* shorter) { session.submit({shorter, 1}); })) return;
    session.await({read.get(), 1});
    session.require_whole();
    if (flag != 0) fail("an spw_read of {} bytes was read beyond them.", read->size);
  });

  add("ReadsAWholeFileIntoUntouchedPages",
      [](const StorageSubject& subject) { LongRead(subject).read_whole(); });

  add("ReadsAwkwardRangesAndWritesNothingElse", [](const StorageSubject& subject) {
    LongRead session(subject);
    const uint64_t unit = session.shard.alignment;
    // Around one, two and three pages, and across the sizes at which plugins cut.
    for (const uint64_t wanted :
         {0 * KiB, 0 * KiB + 1, 4 * KiB + 1, 8 * KiB + 1, 513 * KiB, 2 * MiB + 1}) {
      const uint64_t bytes = spw::round_up(wanted, unit);
      for (const uint64_t offset : {3 * unit, spw::round_up(long_file.bytes, unit) - bytes}) {
        std::memset(session.data, canary, bytes + 2 * page_bytes);
        session.read(session.shard, offset, bytes, session.data + unit);
        if (bytes != 0) long_file.require_at(session.data + unit, offset, bytes);
        require_canary(session.data, unit, "before a destination");
        require_canary(session.data + unit + bytes, page_bytes, "after a destination");
      }
    }
  });

  add("ReportsEachTagOfALongBacklogOnce", [](const StorageSubject& subject) {
    LongRead session(subject);
    const auto reads = session.slices(page_bytes);
    session.submit(reads);
    session.await(reads, 3);
    session.require_whole();
    if (!session.poll(0).empty() || !session.poll(1'000'000).empty()) {
      fail("poll reported a tag when no read was outstanding.");
    }
  });

  add("KeepsShardsApart", [](const StorageSubject& subject) {
    LongRead session(subject);
    auto reads = session.slices(MiB);
    session.submit(reads);
    std::byte* other = session.buffer(page_bytes);
    reads.push_back(session.make_read(session.open(short_file), 0, short_file.bytes, other));
    session.submit({&reads.back(), 1});
    session.await(reads);
    session.require_whole();
    short_file.require_at(other, 0, short_file.bytes);
  });

  add("SetsDoneFlags", [](const StorageSubject& subject) {
    std::array<uint32_t, 6> flags{};
    LongRead session(subject);
    auto reads = session.slices(MiB);
    for (size_t i = 0; i < reads.size(); ++i) reads[i].done_flag = &flags.at(i);
    session.submit(reads);
    session.await(reads);
    if (std::ranges::count(flags, 1) != std::ssize(flags)) fail("a reported read's flag is not 1.");
  });

  add("WritesNothingAfterADrainAndReadsAgain", [](const StorageSubject& subject) {
    LongRead session(subject);
    for (int round = 0; round < 4; ++round) session.submit(session.slices(256 * KiB));
    session.drain();
    session.require_left_alone("after drain returned");
    if (!session.poll(0).empty()) fail("poll reported a read that was drained.");
    session.read_whole();
  });

  add("EndsItsReadsWhenDestroyed", [](const StorageSubject& subject) {
    LongRead session(subject);
    session.submit(session.slices(256 * KiB));
    session.destroy_instance();
    session.require_left_alone("after the instance was destroyed");
  });

  // New pages tend to get the address of the last ones, which a stale registration would miss.
  add("LetsBuffersComeAndGo", [](const StorageSubject& subject) {
    LongRead session(subject);
    auto reads = session.slices(MiB);
    for (uint64_t round = 0; round < 4; ++round) {
      session.submit({&reads[round], 1});
      std::byte* fresh = session.buffer(64 * KiB);
      const spw_read first = session.make_read(session.shard, 0, 64 * KiB, fresh);
      session.submit({&first, 1});
      session.await(std::array{reads[round], first});
      for (uint64_t offset = round * MiB; offset < (round + 1) * MiB; offset += 256 * KiB) {
        session.read(session.shard, offset, 64 * KiB, fresh);
        long_file.require_at(fresh, offset, 64 * KiB);
      }
      session.release(fresh);
    }
    long_file.require_at(session.data, 0, 4 * MiB);
  });

  add("FinishesReadsOfAThreadThatHasEnded", [](const StorageSubject& subject) {
    LongRead session(subject);
    const auto reads = session.slices(64 * KiB);
    std::async(std::launch::async, [&] { session.submit(reads); }).get();
    session.await(reads);
    session.require_whole();
  });

  add("RefusesAMissingFileByName", [](const StorageSubject& subject) {
    constexpr PatternFile missing{"missing.bin", 0, 0};
    StorageSession session(subject);
    const Failure failure =
        storage_failure_of("opening a missing file", [&] { session.open(missing); });
    require_named(failure, missing);
    if (failure.status() != SPW_BAD_INPUT) fail("a missing file is not reported as bad input.");
  });

  add("FailsAReadPastTheEndAndRecovers", [](const StorageSubject& subject) {
    LongRead session(subject);
    const uint64_t end = spw::round_up(session.shard.bytes, page_bytes);
    storage_failure_of("a read past the end",
                       [&] { session.read(session.shard, end, page_bytes, session.data); });
    session.drain();
    session.read_whole();
  });

  add("ReadsPastFourGiB", [](const StorageSubject& subject) {
    constexpr PatternFile sparse{"sparse.bin", 4 * GiB + MiB, 3};
    sparse.write(subject.folder, 4 * GiB - MiB);
    LongRead session(subject);
    session.read(session.open(sparse), 4 * GiB - MiB, 2 * MiB, session.data);
    sparse.require_at(session.data, 4 * GiB - MiB, 2 * MiB);
  });
  cases.back().needs = writable_folder;

  add("NamesAFileThatShrinks", [](const StorageSubject& subject) {
    constexpr PatternFile shrinking{"shrinking.bin", MiB, 4};
    // Cut inside its last page, a mapped file reads as zeros and raises no fault.
    for (const uint64_t left : {MiB - 100, 8 * KiB}) {
      shrinking.write(subject.folder);
      LongRead session(subject);
      const spw_shard shard = session.open(shrinking);
      std::filesystem::resize_file(subject.folder / shrinking.name, left);
      require_named(storage_failure_of("reading a file that shrank",
                                       [&] { session.read(shard, 0, MiB, session.data); }),
                    shrinking);
      session.drain();
      session.read_whole();
    }
  });
  cases.back().needs = writable_folder;

  add("ReadsToTheDeviceOrRefusesTo", [](const StorageSubject& subject) {
    Region region(*subject.device, long_pages);
    region.resize(long_pages);
    LongRead session(subject);
    spw_read read = session.make_read(session.shard, 0, long_file.bytes, region.data());
    read.memory = SPW_MEMORY_DEVICE;
    const auto attempt = [&] {
      session.register_buffer(region.data(), long_pages, SPW_MEMORY_DEVICE);
      session.submit({&read, 1});
      session.await({&read, 1});
      session.unregister_buffer(region.data());
    };
    if ((session.shard.flags & SPW_SHARD_READS_TO_DEVICE) == 0) {
      storage_failure_of("a read to device memory, which the shard does not offer,", attempt);
      return;
    }
    attempt();
    subject.device->copy(SPW_QUEUE_COPY,
                         make_copy(SPW_COPY_TO_HOST, session.data, region.data(), long_file.bytes));
    subject.device->finish(SPW_QUEUE_COPY);
    session.require_whole();
  });
  cases.back().needs = device;

  return cases;
}

}  // namespace spillway::conformance
