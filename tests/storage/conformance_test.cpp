#include <sys/syscall.h>

#include "conformance/storage_suite.hpp"
#include "harness.hpp"
#include "plugin/kernel_set.hpp"

namespace spillway::test {

namespace {

struct Variant {
  std::string name;
  std::string plugin;
  PluginOptions options = {};
  std::vector<RefusedCall> refused = {};
  bool needs_gpu = false;
};

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }

class StorageConformance : public testing::TestWithParam<Variant> {};

TEST_P(StorageConformance, PassesEveryCase) {
  const Variant& variant = GetParam();
  PluginLoader host;
  std::optional<KernelSet> gpu;
  if (variant.needs_gpu) {
    for (const std::string& plugin : {std::string("kernels-cuda"), variant.plugin}) {
      if (const auto obstacle = host.obstacle(plugin)) GTEST_SKIP() << plugin << ": " << *obstacle;
    }
    host.set_device(&gpu.emplace(host.create(choose_plugin("kernels-cuda"))));
  }
  const TemporaryFolder folder;
  conformance::write_storage_files(folder.path());
  const conformance::StorageSubject subject{
      [&] { return host.create(choose_plugin(variant.plugin, variant.options)); }, folder.path(),
      true, gpu ? &*gpu : nullptr};
  run_refusing(variant.refused, [&] {
    for (const auto& test_case : conformance::storage_cases()) {
      if (!test_case.applies_to(subject)) continue;
      EXPECT_NO_THROW(test_case.run(subject)) << test_case.name;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(
    Plugins, StorageConformance,
    testing::ValuesIn(std::vector<Variant>{
        {"Mmap", "storage-mmap"},
        {"MmapInPlace", "storage-mmap", {{"unsafe_in_place", "true"}, {"threads", "1"}}},
        {"MmapInAContainer", "storage-mmap", {}, {{SYS_process_vm_readv, EPERM}}},
        {"Uring", "storage-uring"},
        {"UringBuffered", "storage-uring", {{"direct", "false"}}},
        {"UringShallow", "storage-uring", {{"depth", "1"}, {"request_size", "60KiB"}}},
        {"UringThrottled",
         "storage-uring",
         {{"simulate_bandwidth", "1GB"}, {"simulate_latency_us", "80"}}},
        {"UringInAContainer", "storage-uring", {}, {{SYS_io_uring_setup, EPERM}}},
        {"UringWithoutFixedBuffers", "storage-uring", {}, {{SYS_io_uring_register, ENOMEM}}},
        {"Nvme", "storage-vfio-sim"},
        {"NvmeWithLargeBlocks",
         "storage-vfio-sim",
         {{"block_size", "4096"}, {"transfer_size", "8MiB"}}},
        {"NvmeWithTheSmallestQueue",
         "storage-vfio-sim",
         {{"largest_queue", "2"}, {"transfer_size", "8KiB"}}},
        {"NvmeWithWideDoorbells",
         "storage-vfio-sim",
         {{"doorbell_stride", "4096"}, {"largest_queue", "7"}, {"ready_delay_ms", "10"}}},
        {"NvmeIssuedByTheGpu", "storage-vfio-sim", {{"issuer", "gpu"}}, {}, true},
        {"Gds", "storage-gds", {}, {}, true},
    }),
    [](const auto& instance) { return instance.param.name; });

TEST(StorageSuite, NoticesOneWrongByte) {
  const PluginLoader host;
  const TemporaryFolder folder;
  conformance::write_storage_files(folder.path());
  std::string bytes = read_file(folder / "long.bin");
  bytes[4'000'000] ^= 1;
  write_file(folder / "long.bin", bytes);
  const conformance::StorageSubject subject{
      [&] { return host.create(choose_plugin("storage-mmap")); }, folder.path()};
  std::string outcomes;
  for (const auto& test_case : conformance::storage_cases()) {
    if (test_case.applies_to(subject)) outcomes += outcome_of([&] { test_case.run(subject); });
  }
  EXPECT_THAT(outcomes, testing::HasSubstr("long.bin is wrong from its byte 4000000 on"));
}

}  // namespace

}  // namespace spillway::test
