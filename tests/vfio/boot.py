"""Usage: boot.py BUILD SCENARIO

Boots QEMU with a scenario's drives, and runs guest/SCENARIO.sh there. Passes when the script does,
and the drives' images are as they were.
"""

import os
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from build_guest import require

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("SPILLWAY_TEST_DATA", HERE.parents[2] / "shared/data")) / "stories260K"
MODEL = DATA / "stories260K.gguf"
MIB = 1 << 20


@dataclass
class Drive:
    serial: str
    slot: str  # on bus 0, as device.function
    block_bytes: int = 512
    raw: bool = False  # the model lies 1 MiB into the drive, with no file system
    scratch: bool = False  # the guest writes to it
    multipath: bool = False
    read_error: str = ""  # "once" or "always"


SCENARIOS = {
    "extent_map": [
        Drive("SMALL", "10.0"),
        Drive("LARGE", "11.0", 4096, multipath=True),
        Drive("SCRATCH", "12.0", scratch=True),
    ],
    "raw_lba": [
        Drive("SMALL", "10.0", raw=True),
        Drive("LARGE", "11.0", 4096, raw=True),
        Drive("ONCE", "12.0", raw=True, read_error="once"),
        Drive("ALWAYS", "13.0", raw=True, read_error="always"),
    ],
    "guards": [
        Drive("FIRST", "10.0", scratch=True),
        Drive("MATE", "10.1", multipath=True),
    ],
    "no_iommu": [Drive("SMALL", "10.0", raw=True)],
}


def write_image(image: Path, drive: Drive) -> None:
    if drive.raw:
        image.write_bytes((bytes(MIB) + MODEL.read_bytes()).ljust(8 * MIB, b"\0"))
        return
    # An MBR with 24 MiB for the files and 1 MiB that is empty.
    blocks = MIB // drive.block_bytes
    table = b"".join(
        struct.pack("<4xB3xII", 0x83, start * blocks, size * blocks)
        for start, size in ((1, 24), (25, 1))
    )
    image.write_bytes((bytes(446) + table + bytes(32) + b"\x55\xaa").ljust(26 * MIB, b"\0"))
    files = image.with_suffix(".files")
    files.mkdir()
    shutil.copy(MODEL, files)
    # Groups of 1 MiB, each with its own tables, break the model into several extents.
    layout = shlex.split("-q -t ext4 -b 4096 -g 256 -N 256 -O ^flex_bg,^resize_inode,^has_journal")
    place = ["-E", f"offset={MIB},nodiscard", "-d", str(files), str(image), "24M"]
    subprocess.run(["/sbin/mke2fs", *layout, *place], check=True)


def drive_arguments(image: Path, drive: Drive) -> list[str]:
    source = str(image)
    if drive.read_error:
        rules = image.with_suffix(".rules")
        once = "on" if drive.read_error == "once" else "off"
        rules.write_text(
            f'[inject-error]\nevent = "read_aio"\nerrno = "5"\nsector = "3000"\nonce = "{once}"\n'
        )
        source = f"blkdebug:{rules}:{image}"
    name, size = drive.serial, drive.block_bytes
    arguments = ["-drive", f"if=none,id={name},format=raw,file={source}"]
    controller = f"nvme,id=c{name},serial={name},addr={drive.slot},multifunction=on"
    if drive.multipath:
        arguments += ["-device", f"nvme-subsys,id=s{name},nqn={name}"]
        controller += f",subsys=s{name}"
    # Behind a subsystem the namespace is number 2, so that nothing can take 1 for granted.
    namespace = f"nvme-ns,bus=c{name},drive={name},nsid={2 if drive.multipath else 1}"
    namespace += f",logical_block_size={size},physical_block_size={size}"
    return [*arguments, "-device", controller, "-device", namespace]


def machine_arguments(build: Path, scenario: str, monitor: Path) -> list[str]:
    arguments = shlex.split(
        "timeout 280 qemu-system-x86_64 -accel tcg -machine q35 -cpu max -smp 1 -m 1024 "
        "-nodefaults -display none -no-reboot -serial stdio"
    )
    if scenario != "no_iommu":
        arguments += ["-device", "intel-iommu,intremap=on"]
    shares = {"usr": Path("/usr"), "build": build, "tests": HERE.parent, "data": DATA}
    for tag, path in shares.items():
        share = f"local,path={path},mount_tag={tag},security_model=none,readonly=on,multidevs=remap"
        arguments += ["-virtfs", share]
    guest = build / "vfio-guest"
    kernel_line = f"console=ttyS0 quiet panic=-1 intel_iommu=on mitigations=off scenario={scenario}"
    arguments += ["-kernel", str(guest / "vmlinuz"), "-initrd", str(guest / "initramfs")]
    return [*arguments, "-append", kernel_line, "-monitor", f"pipe:{monitor}"]


def await_prompt(monitor: IO[bytes]) -> None:
    seen = b""
    while not seen.endswith(b"(qemu) "):
        seen += monitor.read(1)


def run_guest(arguments: list[str], monitor: Path) -> bool:
    """QEMU exits with 0 even after a panic, so only the guest's last line counts."""
    for end in (".in", ".out"):
        os.mkfifo(monitor.with_suffix(end))
    passed = False
    with (
        monitor.with_suffix(".in").open("r+b", buffering=0) as commands,
        monitor.with_suffix(".out").open("r+b", buffering=0) as replies,
        subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu,
    ):
        assert qemu.stdin and qemu.stdout
        greeted = False
        for line in qemu.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
            passed |= line.strip() == b"@passed"
            if line.startswith(b"@monitor "):
                commands.write(line.removeprefix(b"@monitor ").strip() + b"\n")
                for _ in range(1 if greeted else 2):
                    await_prompt(replies)
                greeted = True
                os.write(qemu.stdin.fileno(), b"\n")
    return passed


def keep_to_one_core() -> None:
    """QEMU 7.2 drops the memory barriers of a guest with one CPU. Its devices, running on another
    core, then now and again miss a shadow doorbell of the kernel's NVMe driver for good.
    """
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def main() -> int:
    build, scenario = Path(sys.argv[1]), sys.argv[2]
    require(MODEL.exists(), "the test data")
    require(shutil.which("qemu-system-x86_64"), "QEMU")
    require((build / "vfio-guest/initramfs").exists(), "the guest's kernel")
    keep_to_one_core()
    with tempfile.TemporaryDirectory(prefix="spillway-") as scratch:
        monitor = Path(scratch, "monitor")
        arguments = machine_arguments(build, scenario, monitor)
        before = {}
        for drive in SCENARIOS[scenario]:
            image = Path(scratch, drive.serial + ".img")
            write_image(image, drive)
            arguments += drive_arguments(image, drive)
            if not drive.scratch:
                before[image] = image.read_bytes()
        passed = run_guest(arguments, monitor)
        changed = [image.name for image, blocks in before.items() if image.read_bytes() != blocks]
    print(f"images that changed: {changed or 'none'}")
    return 0 if passed and not changed else 1


if __name__ == "__main__":
    sys.exit(main())
