// Regions, copies, events and queues.
#include <algorithm>
#include <cstring>
#include <future>

#include "base/units.hpp"
#include "conformance/kernels_suite.hpp"
#include "conformance/other_size.hpp"
#include "plugin/pages.hpp"

namespace spillway::conformance {
namespace {

using Bytes = std::vector<uint8_t>;

// To the device, within it and back, with another offset and stride at each stop.
void round_trip(KernelSet& kernels, int32_t queue, uint64_t row_bytes, uint64_t rows) {
  constexpr uint64_t gaps[] = {3, 0, 17, 1};
  const auto stride = [&](int stop) { return row_bytes + gaps[stop]; };
  const Bytes source = Random(row_bytes).bytes(1 + rows * stride(0));
  Bytes back(2 + rows * stride(3), poison);
  Rig rig(kernels);
  void* first = rig.allocate(rows * stride(1), 5);
  void* second = rig.allocate(rows * stride(2), 130);
  kernels.copy(queue, make_copy(SPW_COPY_TO_DEVICE, first, &source[1], row_bytes, rows, stride(1),
                                stride(0)));
  kernels.copy(queue, make_copy(SPW_COPY_WITHIN_DEVICE, second, first, row_bytes, rows, stride(2),
                                stride(1)));
  kernels.copy(
      queue, make_copy(SPW_COPY_TO_HOST, &back[2], second, row_bytes, rows, stride(3), stride(2)));
  kernels.finish(queue);
  const auto laid_out = [&](uint64_t offset, int stop) {
    Bytes bytes(offset + rows * stride(stop), poison);
    for (uint64_t row = 0; row < rows; ++row) {
      std::memcpy(&bytes[offset + row * stride(stop)], &source[1 + row * stride(0)], row_bytes);
    }
    return bytes;
  };
  const auto what = fmt::format("{} rows of {} bytes copied in queue {}", rows, row_bytes, queue);
  expect_same_bytes(what + ", on the device", rig.read(second, rows * stride(2)), laid_out(0, 2));
  expect_same_bytes(what + ", back in RAM", back, laid_out(2, 3));
  rig.expect_margins_untouched(what);
}

void copies_at_any_alignment(KernelSet& kernels, int32_t queue) {
  constexpr uint64_t shapes[][2] = {{1, 1},     {7, 5},          {16, 300},
                                    {688, 33},  {4096, 1},       {4099, 9},
                                    {70000, 3}, {256 * KiB, 24}, {3 * MiB + 1, 1}};
  for (const auto& [row_bytes, rows] : shapes) round_trip(kernels, queue, row_bytes, rows);
}

// As experts swap places. A kernel set may run these side by side only where that changes nothing.
void copies_both_ways_keep_their_order(KernelSet& kernels) {
  constexpr uint64_t slot_bytes = 256 * KiB;
  constexpr uint64_t slots = 4;
  constexpr uint64_t all_bytes = slots * slot_bytes;
  Random random(5);
  Bytes in_ram = random.bytes(all_bytes);
  Bytes on_device = in_ram;
  Pages pages(all_bytes);
  std::memcpy(pages.data(), in_ram.data(), all_bytes);
  pages.pin(kernels);
  Rig rig(kernels);
  auto* device = static_cast<std::byte*>(rig.allocate(all_bytes, 4));
  const auto expect_order = [&] {
    kernels.finish(SPW_QUEUE_COPY);
    expect_same_bytes("RAM after copies both ways",
                      {reinterpret_cast<uint8_t*>(pages.data()), all_bytes}, in_ram);
  };
  kernels.copy(SPW_QUEUE_COPY, make_copy(SPW_COPY_TO_DEVICE, device, pages.data(), all_bytes));
  for (int round = 0; round < 8; ++round) {
    for (const uint8_t choice : random.bytes(40)) {
      // At odd offsets, so that the slots never all hold the same.
      const uint64_t near = choice % slots * slot_bytes + choice;
      const uint64_t far = choice / slots % slots * slot_bytes;
      const uint64_t bytes = slot_bytes - choice;
      if (choice < 128) {
        kernels.copy(SPW_QUEUE_COPY,
                     make_copy(SPW_COPY_TO_DEVICE, device + far, pages.data() + near, bytes));
        std::memcpy(&on_device[far], &in_ram[near], bytes);
      } else {
        kernels.copy(SPW_QUEUE_COPY,
                     make_copy(SPW_COPY_TO_HOST, pages.data() + near, device + far, bytes));
        std::memcpy(&in_ram[near], &on_device[far], bytes);
      }
    }
    expect_order();
  }
  kernels.copy(SPW_QUEUE_COPY, make_copy(SPW_COPY_TO_HOST, pages.data(), device, all_bytes));
  in_ram = on_device;
  expect_order();
}

// As the scheduler streams tiles: one queue fills a slot, the other uses it and hands it back.
// The two events are recorded again and again while waits for them are still queued.
void events_order_the_queues(KernelSet& kernels, int32_t filler, int32_t user) {
  constexpr uint64_t turns = 12;
  constexpr uint64_t slot_bytes = 4 * MiB;
  constexpr uint64_t tail_bytes = 64;
  const Bytes source = Random(3).bytes(slot_bytes + turns * tail_bytes);
  Rig rig(kernels);
  auto* tiles = static_cast<uint8_t*>(rig.allocate(source.size()));
  auto* slot = static_cast<uint8_t*>(rig.allocate(slot_bytes));
  auto* tails = static_cast<uint8_t*>(rig.allocate(turns * tail_bytes));
  rig.write(tiles, source);
  Event filled(kernels);
  Event used(kernels);
  for (uint64_t turn = 0; turn < turns; ++turn) {
    used.await_in(filler);
    kernels.copy(filler,
                 make_copy(SPW_COPY_WITHIN_DEVICE, slot, tiles + turn * tail_bytes, slot_bytes));
    filled.record(filler);
    filled.await_in(user);
    kernels.copy(user, make_copy(SPW_COPY_WITHIN_DEVICE, tails + turn * tail_bytes,
                                 slot + slot_bytes - tail_bytes, tail_bytes));
    used.record(user);
  }
  used.wait();
  expect_same_bytes(fmt::format("tiles handed from queue {} to queue {}", filler, user),
                    rig.read(tails, turns * tail_bytes),
                    std::span(source).subspan(slot_bytes - tail_bytes));
}

}  // namespace

void add_device_cases(KernelSuite& suite) {
  suite.add("DescribesItsDevice", [](KernelSet& kernels) {
    const spw_device device = kernels.describe();
    const uint64_t sizes =
        device.total_bytes | device.free_bytes | device.runtime_bytes | device.margin_bytes;
    const bool sane = kernels.is_cpu()
                          ? sizes == 0
                          : device.free_bytes > 0 && device.free_bytes <= device.total_bytes;
    if (device.name[0] == '\0' || !sane) {
      fail("the device \"{}\" with flags {} reports {} bytes free of {}", device.name, device.flags,
           device.free_bytes, device.total_bytes);
    }
  });

  suite.add("DescribesWithinTheCallersSize", [](KernelSet& kernels) {
    const spw_device whole = kernels.describe();
    for (const uint32_t size :
         {uint32_t{offsetof(spw_device, runtime_bytes)}, OtherSize<spw_device>::longer}) {
      OtherSize device(spw_device{}, size);
      const bool filled = device.accepted_by(
          [&](spw_device* out) { kernels.plugin().call(kernels.table().describe, out); });
      device.require_honoured("spw_device");
      if (filled && (device->flags != whole.flags || device->total_bytes != whole.total_bytes ||
                     std::strncmp(device->name, whole.name, sizeof whole.name - 1) != 0)) {
        fail("an spw_device of {} bytes was not filled in", size);
      }
    }
  });

  suite.add("RegionsKeepTheirBytesAsTheyGrowAndShrink", [](KernelSet& kernels) {
    Region region(kernels, 256 * GiB);  // addresses cost nothing
    Rig rig(kernels);
    if (reinterpret_cast<uintptr_t>(region.data()) % page_bytes != 0) {
      fail("a region at {} is not aligned to 4096", static_cast<void*>(region.data()));
    }
    Random random(1);
    Bytes expected;
    for (const uint64_t bytes : {uint64_t{1}, 5 * KiB, 5 * MiB + 3, 2 * MiB + 1, uint64_t{100},
                                 3 * MiB, uint64_t{0}, 4 * KiB}) {
      const uint64_t kept = std::min<uint64_t>(bytes, expected.size());
      const Bytes added = random.bytes(bytes - kept);
      region.resize(bytes);
      if (!added.empty()) rig.write(region.data() + kept, added);
      expected.resize(kept);
      expected.insert(expected.end(), added.begin(), added.end());
      if (bytes == 0) continue;
      expect_same_bytes(
          fmt::format("a region resized to {} bytes, of which {} were kept", bytes, kept),
          rig.read(region.data(), bytes), expected);
    }
  });

  suite.add("RegionsEndAtTheirReservation", [](KernelSet& kernels) {
    Region region(kernels, MiB);
    spw_error ignored;
    const bool grew = spw::guard(&ignored, [&] { region.resize(GiB); }) == SPW_OK;
    if (grew) fail("a region reserved for 1 MiB grew to 1 GiB");
    region.resize(MiB);
  });

  suite.add("ComputeQueueCopiesAtAnyAlignment",
            [](KernelSet& kernels) { copies_at_any_alignment(kernels, SPW_QUEUE_COMPUTE); });
  suite.add("CopyQueueCopiesAtAnyAlignment",
            [](KernelSet& kernels) { copies_at_any_alignment(kernels, SPW_QUEUE_COPY); });

  suite.add("CopiesRegisteredMemory", [](KernelSet& kernels) {
    const Bytes expected = Random(2).bytes(MiB + 12);
    Pages pages(4 * MiB);
    std::memcpy(pages.data() + 4, expected.data(), expected.size());
    if (const auto obstacle = pages.pin(kernels); obstacle && obstacle->empty()) {
      fail("registering memory failed without a reason");
    }
    Rig rig(kernels);
    for (const int32_t queue : {SPW_QUEUE_COMPUTE, SPW_QUEUE_COPY}) {
      // Small transfers and large ones may take different ways.
      for (const uint64_t bytes : {uint64_t{1}, uint64_t{4}, 32 * KiB + 2, MiB + 12}) {
        auto* back = reinterpret_cast<uint8_t*>(pages.data() + 2 * MiB + 8);
        std::memset(back, poison, bytes);
        void* device = rig.allocate(bytes, 4);
        kernels.copy(queue, make_copy(SPW_COPY_TO_DEVICE, device, pages.data() + 4, bytes));
        kernels.copy(queue, make_copy(SPW_COPY_TO_HOST, back, device, bytes));
        kernels.finish(queue);
        expect_same_bytes(fmt::format("registered memory in queue {}", queue), {back, bytes},
                          expected);
      }
    }
  });

  suite.add("CopiesBothWaysKeepTheirOrder", copies_both_ways_keep_their_order);

  suite.add("UnrecordedEventsAreReached", [](KernelSet& kernels) {
    Event event(kernels);
    if (!event.reached()) fail("an event that was never recorded is not reached");
    for (const int32_t queue : {SPW_QUEUE_COMPUTE, SPW_QUEUE_COPY}) {
      event.await_in(queue);
      event.record(queue);
      event.wait();
      if (!event.reached()) fail("an event of queue {} is not reached after a wait for it", queue);
    }
  });

  suite.add("EventsOrderTheQueues", [](KernelSet& kernels) {
    events_order_the_queues(kernels, SPW_QUEUE_COPY, SPW_QUEUE_COMPUTE);
    events_order_the_queues(kernels, SPW_QUEUE_COMPUTE, SPW_QUEUE_COPY);
  });

  suite.add("QueuesAreDrivenAtOnce", [](KernelSet& kernels) {
    constexpr uint64_t bytes = 64 * KiB;
    Region region(kernels, 2 * bytes);
    region.resize(2 * bytes);
    const auto drive = [&](int32_t queue) {
      Random random(queue);
      std::byte* device = region.data() + queue * bytes;
      for (int turn = 0; turn < 20; ++turn) {
        const Bytes sent = random.bytes(bytes);
        Bytes back(bytes);
        kernels.copy(queue, make_copy(SPW_COPY_TO_DEVICE, device, sent.data(), bytes));
        kernels.copy(queue, make_copy(SPW_COPY_TO_HOST, back.data(), device, bytes));
        kernels.finish(queue);
        expect_same_bytes(fmt::format("queue {} beside the other", queue), back, sent);
      }
    };
    auto other = std::async(std::launch::async, drive, SPW_QUEUE_COPY);
    drive(SPW_QUEUE_COMPUTE);
    other.get();
  });
}

}  // namespace spillway::conformance
