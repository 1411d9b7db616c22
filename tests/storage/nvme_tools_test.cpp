// `spillway nvme` and `spillway doctor` on a made-up /sys. tests/vfio has them on a real kernel.
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "base/whole_file.hpp"
#include "harness.hpp"
#include "nvme/binding.hpp"
#include "nvme/doctor.hpp"
#include "nvme/mapping.hpp"
#include "nvme/reading.hpp"

namespace spillway::test {

namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

// A PCIe 4 x4 drive with one partition, behind a port, alone in its IOMMU group.
class MadeUpMachine : public testing::Test {
 protected:
  MadeUpMachine() {
    add_device(port, "0x060400", "pcieport", 7);
    add_device(drive, "0x010802", "nvme", 7);
    put(drive / "nvme/nvme0/serial", "S1%A   ");
    put(drive / "nvme/nvme0/model", "Fast 2TB  ");
    put(disk / "size", "3907029168");
    put(disk / "queue/logical_block_size", "512");
    put(partition / "partition", "1");
    put(partition / "dev", "259:1");
    link("sys/class/block/nvme0n1", disk);
    link("sys/class/block/nvme0n1p1", partition);
    fs::create_directories(root / "sys/bus/pci/drivers/vfio-pci");
  }

  void put(const fs::path& file, const std::string& line) const {
    fs::create_directories((root / file).parent_path());
    write_file(root / file, line + "\n");
  }
  void link(const fs::path& from, const fs::path& to) const {
    fs::create_directories((root / from).parent_path());
    fs::create_directories(root / to);
    fs::create_symlink(root / to, root / from);
  }
  void add_device(const fs::path& device, const std::string& kind, const std::string& driver,
                  int group) const {
    const fs::path group_folder = "sys/kernel/iommu_groups/" + std::to_string(group);
    put(device / "class", kind);
    put(device / "max_link_speed", "16.0 GT/s PCIe");
    put(device / "max_link_width", "4");
    put(device / "current_link_width", "4");
    link("sys/bus/pci/devices" / device.filename(), device);
    link(device / "driver", "sys/bus/pci/drivers/" + driver);
    link(device / "iommu_group", group_folder);
    link(group_folder / "devices" / device.filename(), device);
  }

  // The plan's lines, or the refusal.
  std::string bind(const nvme::Binding& binding = {}) const {
    std::string lines;
    const std::string outcome = outcome_of([&] {
      for (const auto& step : plan_bind(root, nvme::find_drive(root, "nvme0"), binding)) {
        lines += step.description + "\n";
      }
    });
    return outcome + lines;
  }
  nvme::Finding finding(const std::string& topic) const {
    for (const nvme::Finding& found : nvme::examine_machine(root)) {
      if (found.topic == topic) return found;
    }
    throw std::runtime_error("the doctor says nothing of " + topic);
  }

  TemporaryFolder folder;
  fs::path root = fs::canonical(folder.path());
  fs::path port = "sys/devices/pci0000:00/0000:00:01.0";
  fs::path drive = port / "0000:01:00.0";
  fs::path disk = drive / "nvme/nvme0/nvme0n1";
  fs::path partition = disk / "nvme0n1p1";
};

TEST_F(MadeUpMachine, ListsADrive) {
  EXPECT_EQ(nvme::list_drives(root),
            "0000:01:00.0 (nvme0, Fast 2TB)\n"
            "  serial       S1%A\n"
            "  namespace    /dev/nvme0n1, 2.0 TB in blocks of 512 bytes\n"
            "  link         PCIe 4 x4 (7.9 GB/s)\n"
            "  IOMMU group  7\n"
            "  state        free\n");
}

TEST_F(MadeUpMachine, FindsADriveByAnyOfItsNamesAndByNoOther) {
  for (const char* name : {"0000:01:00.0", "01:00.0", "S1%A", "/dev/nvme0", "nvme0n1p1"}) {
    EXPECT_EQ(nvme::find_drive(root, name).pci.address(), "0000:01:00.0") << name;
  }
  add_device("sys/devices/pci0000:00/0000:00:02.0", "0x010802", "vfio-pci", 8);
  for (const char* name : {"", "/", "00:01.0", "nvme1", "/dev/sda", "01:00.0x"}) {
    EXPECT_THAT(outcome_of([&] { nvme::find_drive(root, name); }), HasSubstr("is no NVMe drive"));
  }
}

TEST_F(MadeUpMachine, PlansToBindAFreeDriveAndLeavesItsBridge) {
  EXPECT_EQ(bind(),
            "Bind 0000:01:00.0 (nvme0, Fast 2TB) to vfio-pci. Until it is unbound, these are gone: "
            "/dev/nvme0n1 /dev/nvme0n1p1\n");
}

TEST_F(MadeUpMachine, RefusesAMountThatOnlyItsNumberOrOnlyItsSourceShows) {
  put("proc/self/mountinfo",
      "20 1 259:1 / / rw shared:1 - ext4 /dev/root rw\n"
      "21 20 0:31 /@home /home rw - btrfs /dev/nvme0n1p1 rw\n"
      "22 20 259:11 / /other rw - ext4 /dev/nvme0n1p11 rw");
  EXPECT_THAT(bind(), AllOf(StartsWith("bad input"), Not(HasSubstr("/other")),
                            HasSubstr("is mounted on /; nvme0n1p1 is mounted on /home.")));
}

TEST_F(MadeUpMachine, RefusesADriveUnderLvmDmCryptOrALoop) {
  link(partition / "holders/dm-0", "sys/devices/virtual/block/dm-0");
  put("sys/devices/virtual/block/dm-0/dm/name", "home");
  put("sys/devices/virtual/block/dm-0/dm/uuid", "LVM-abc");
  EXPECT_THAT(bind(), HasSubstr("is in use: nvme0n1p1 is held by LVM as home"));
  put("sys/devices/virtual/block/dm-0/dm/uuid", "CRYPT-LUKS2-abc");
  EXPECT_THAT(bind(), HasSubstr("is in use: nvme0n1p1 is held by dm-crypt as home"));
  put("sys/class/block/loop3/loop/backing_file", "/dev/nvme0n1");
  EXPECT_THAT(bind(), HasSubstr("nvme0n1 is behind loop3"));
}

TEST_F(MadeUpMachine, LooksAgainAfterTheUserAgrees) {
  const auto steps = plan_bind(root, nvme::find_drive(root, "nvme0"), {});
  put("proc/swaps", "Filename Type\n/dev/nvme0n1p1    partition");
  EXPECT_THAT(outcome_of(steps.at(0).run), HasSubstr("nvme0n1p1 is swapped on"));
  EXPECT_FALSE(fs::exists(root / drive / "driver_override"));
}

TEST_F(MadeUpMachine, NeverTakesAnotherKindOfDeviceFromItsDriver) {
  add_device(port / "0000:01:00.1", "0x020000", "igc", 7);
  EXPECT_THAT(bind(), HasSubstr("group 7 with 0000:01:00.1, which is in use: its driver is igc"));
  EXPECT_THAT(finding("IOMMU group").fix, HasSubstr("ACS"));
}

TEST_F(MadeUpMachine, GivesADriveBackWhenVfioDoesNotTakeIt) {
  const auto steps = plan_bind(root, nvme::find_drive(root, "nvme0"), {});
  EXPECT_THAT(outcome_of(steps.at(0).run), StartsWith("failed: vfio-pci did not accept"));
  EXPECT_EQ(read_file(root / drive / "driver_override"), "\n");
}

TEST_F(MadeUpMachine, TheUnitNamesTheDriveByItsQuotedSerial) {
  EXPECT_THAT(bind({.at_boot = true}), HasSubstr(R"( nvme bind --yes "S1%%A")"));
  EXPECT_THAT(bind({.user = "no such user"}), HasSubstr("there is no such user"));
}

TEST_F(MadeUpMachine, TheDoctorSeesALinkThatItsSlotHoldsBack) {
  EXPECT_EQ(finding("Drive link").fix, "");
  put(port / "max_link_speed", "8.0 GT/s PCIe");
  EXPECT_THAT(finding("Drive link").fact,
              HasSubstr("PCIe 3 x4 (3.9 GB/s), though it can do PCIe 4"));
  EXPECT_THAT(finding("Drive link").fix, HasSubstr("generation"));

  const fs::path gpu = "sys/devices/pci0000:00/0000:00:03.0";
  add_device(gpu, "0x030000", "nvidia", 9);
  put(gpu / "vendor", "0x10de");
  put(gpu / "max_link_width", "16");
  put(gpu / "current_link_width", "8");
  EXPECT_THAT(finding("GPU link").fact, HasSubstr("PCIe 4 x8 (15.8 GB/s), though"));
  EXPECT_THAT(finding("GPU link").fix, HasSubstr("lanes"));
}

TEST_F(MadeUpMachine, TheDoctorGivesAFixOnlyForWhatIsWrong) {
  struct Case {
    const char* topic;
    fs::path file;
    const char* wrong;
    const char* right;
  };
  put("sys/kernel/iommu_groups/7/type", "identity");
  for (const Case& one : std::vector<Case>{
           {"Above 4G Decoding", drive / "resource", "0x00000000fc000000 0x00000000fc003fff 0x0",
            "0x0 0x0 0x0\n0x0000006000000000 0x00000067ffffffff 0x14220c"},
           {"IOMMU", "proc/interrupts", " 0: 9 IO-APIC 2-edge", " 0: 9 IR-IO-APIC 2-edge"},
           {"IOMMU", "sys/kernel/iommu_groups/7/type", "DMA-FQ", "identity"},
           {"Locked memory", "proc/self/limits", "Max locked memory   8388608   8388608   bytes",
            "Max locked memory   unlimited   unlimited   bytes"},
           {"Huge pages", "sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]",
            "always [madvise] never"},
           {"io_uring", "proc/sys/kernel/io_uring_disabled", "2", "0"}}) {
    put(one.file, one.wrong);
    EXPECT_NE(finding(one.topic).fix, "") << one.file;
    put(one.file, one.right);
    EXPECT_EQ(finding(one.topic).fix, "") << one.file;
  }
  EXPECT_THROW(finding("WSL 2"), std::runtime_error);
  put("dev/dxg", "");
  EXPECT_THAT(finding("WSL 2").fact, testing::HasSubstr("limits pinned RAM"));
}

TEST(DriveSpeed, IsHeldAgainstTheLink) {
  const nvme::Links links{{3, 4}, {3, 4}};
  EXPECT_THAT(judge_drive_speed("m", 3.35e9, links).fact, HasSubstr("85% of PCIe 3 x4"));
  EXPECT_EQ(judge_drive_speed("m", 3.35e9, links).fix, "");
  EXPECT_NE(judge_drive_speed("m", 1e9, links).fix, "");
}

fiemap_extent extent(uint64_t logical, uint64_t physical, uint64_t bytes, uint32_t flags = 0) {
  return {.fe_logical = logical, .fe_physical = physical, .fe_length = bytes, .fe_flags = flags};
}

TEST(Extents, BecomeRunsOfTheNamespaceThatEndWithTheFile) {
  const std::array extents{extent(0, 8192, 4096), extent(4096, 12288, 4096),
                           extent(8192, uint64_t{1} << 40, 8192, FIEMAP_EXTENT_LAST)};
  EXPECT_THAT(nvme::runs_of("m", 9000, extents, 1000'448),
              testing::ElementsAre(testing::FieldsAre(1008'640, 8192),
                                   testing::FieldsAre((uint64_t{1} << 40) + 1000'448, 808)));
}

TEST(Extents, AreRefusedUnlessTheyAreTheFilesBytes) {
  const auto outcome = [](const std::vector<fiemap_extent>& extents) {
    return outcome_of([&] { nvme::runs_of("m", 12288, extents, 0); });
  };
  EXPECT_THAT(outcome({extent(0, 0, 4096), extent(8192, 8192, 4096)}),
              HasSubstr("m has a hole at byte 4096"));
  EXPECT_THAT(outcome({extent(0, 0, 8192)}), HasSubstr("a hole at byte 8192"));
  EXPECT_THAT(outcome({extent(0, 0, 1024), extent(1024, 8192, 11264)}), HasSubstr("inside a page"));
  for (const uint32_t flag : {FIEMAP_EXTENT_UNWRITTEN, FIEMAP_EXTENT_DELALLOC,
                              FIEMAP_EXTENT_DATA_ENCRYPTED, FIEMAP_EXTENT_DATA_INLINE}) {
    EXPECT_THAT(outcome({extent(0, 0, 12288, flag)}), StartsWith("bad input: m has an unwritten"));
  }
}

class StoredFile : public testing::Test {
 protected:
  StoredFile() { write_file(path, "old"); }

  std::string outcome_under(const std::vector<RefusedCall>& refused) const {
    return outcome_of([&] { run_refusing(refused, [&] { WholeFile(path).write("new"); }); });
  }
  void expect_only(const std::string& content) const {
    EXPECT_EQ(read_file(path), content);
    EXPECT_THAT(nvme::entries_of(folder.path()), testing::ElementsAre(path));
  }

  TemporaryFolder folder;
  fs::path path = folder / "model.map";
};

TEST_F(StoredFile, StaysAsItWasWhenTheDiskIsFull) {
  const RefusedCall no_unnamed_files{SYS_openat, EOPNOTSUPP, O_TMPFILE};
  for (const auto& file_system : {std::vector<RefusedCall>{}, {no_unnamed_files}}) {
    write_file(path, "old");
    std::vector<RefusedCall> full = file_system;
    full.push_back({SYS_fsync, ENOSPC});
    EXPECT_EQ(outcome_under(full),
              "failed: cannot write " + path.string() + ": No space left on device.");
    expect_only("old");
    EXPECT_EQ(outcome_under(file_system), "");
    expect_only("new");
  }
}

TEST_F(StoredFile, StaysAsItWasWhenTheWriterIsKilledHalfway) {
  REQUIRE_OR_SKIP(spw::Descriptor(open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600)),
                  "a temporary folder with O_TMPFILE");
  const pid_t child = fork();
  if (child == 0) {
    die_on_writing_past(4096);
    outcome_of([&] { WholeFile(path).write(std::string(8192, 'x')); });
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WTERMSIG(status), SIGXFSZ);
  expect_only("old");
}

TEST_F(StoredFile, IsRefusedBeforeItsContentIsMade) {
  EXPECT_THAT(outcome_of([&] { const WholeFile file(folder / "missing/model.map"); }),
              AllOf(StartsWith("bad input: cannot write"), HasSubstr("No such file")));
}

TEST_F(StorageTest, MeasuringRefusesEmptyFiles) {
  write_file(path, "");
  DriveQueue storage(create("storage-mmap"));
  const Extent whole{storage.open(path).shard, 0, 0};
  EXPECT_THAT(outcome_of([&] { nvme::measure_reading(storage, {whole}, 1); }),
              HasSubstr("every file is empty"));
}

TEST_F(StorageTest, VerifyingFindsAByteThatTheSamplesMiss) {
  const auto verify_against = [&](const std::string& blocks) {
    write_file(folder / "image", blocks);
    DriveQueue storage(create("storage-vfio-sim", {{"image", folder / "image"}, {"lba", "0"}}));
    const Extent whole{storage.open(path).shard, 0, content.size()};
    return outcome_of([&] { nvme::verify(storage, {whole}, false); });
  };
  EXPECT_EQ(verify_against(content), "");
  std::string blocks = content;
  blocks[5000] ^= 1;
  EXPECT_EQ(verify_against(blocks), "failed: The drive differs from " + path + " at byte 5000.");
  std::filesystem::remove(path);
  EXPECT_THAT(verify_against(content), StartsWith("bad input: There is no " + path));
}

}  // namespace

}  // namespace spillway::test
