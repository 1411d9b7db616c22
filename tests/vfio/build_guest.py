"""Usage: build_guest.py FOLDER

Leaves Debian's generic kernel and an initramfs in FOLDER. The kernel's package is only unpacked:
installing it would change how this machine boots.
"""

import lzma
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SKIPPED = 77
INIT = Path(__file__).parent / "guest/init"
MODULES = [
    *("virtio_pci", "9pnet_virtio", "9p"),
    *("ext4", "crc32c_generic", "md_mod"),
    *("nvme", "crct10dif_generic", "crc64_rocksoft_generic"),
    *("vfio_pci", "vfio_iommu_type1", "uio_pci_generic"),
]


def require(present: object, what: str) -> None:
    """Skips the test visibly without something that CI always has. In CI it fails instead."""
    if not present:
        print(f"needs {what}")
        sys.exit(1 if os.environ.get("CI") == "true" else SKIPPED)


def unpack_kernel(folder: Path) -> None:
    listing = ["apt-cache", "depends", "linux-image-amd64"]
    depends = subprocess.run(listing, capture_output=True, text=True, check=False).stdout
    packages = re.findall(r"Depends: (linux-\S+)", depends)
    require(packages, "Debian's package lists, with linux-image-amd64")
    subprocess.run(["apt-get", "download", "-q", packages[0]], cwd=folder, check=True)
    subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder], check=True)


def copy_modules(unpacked: Path, root: Path) -> None:
    (release,) = unpacked.glob("**/lib/modules/*")
    files = {f.name.split(".")[0].replace("-", "_"): f for f in release.glob("**/*.ko*")}
    target = root / "lib/modules" / release.name
    target.mkdir(parents=True)
    wanted = list(MODULES)
    while wanted:
        name = wanted.pop().replace("-", "_")
        if name not in files:  # built into this kernel
            continue
        source = files.pop(name)
        code = source.read_bytes()
        code = lzma.decompress(code) if source.suffix == ".xz" else code
        (target / source.name.removesuffix(".xz")).write_bytes(code)
        for needed in re.findall(rb"\0depends=([\w,-]+)", code):
            wanted += needed.decode().split(",")


def main() -> None:
    output = Path(sys.argv[1])
    built, sources = output / "initramfs", [Path(__file__), INIT]
    if built.exists() and all(built.stat().st_mtime > file.stat().st_mtime for file in sources):
        return
    for tool in ("apt-get", "busybox", "cpio"):
        require(shutil.which(tool), tool)
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output) as scratch:
        unpacked, root = Path(scratch, "kernel"), Path(scratch, "root")
        unpacked.mkdir()
        unpack_kernel(unpacked)
        shutil.copy(next(unpacked.glob("boot/vmlinuz-*")), output / "vmlinuz")
        copy_modules(unpacked, root)
        (root / "bin").mkdir()
        shutil.copy(str(shutil.which("busybox")), root / "bin")
        shutil.copy(INIT, root)
        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.glob("**/*")))
        pack = ["cpio", "--quiet", "--create", "--format=newc", "-O", "../initramfs"]
        subprocess.run(pack, cwd=root, input=names, text=True, check=True)
        Path(scratch, "initramfs").rename(built)


if __name__ == "__main__":
    main()
