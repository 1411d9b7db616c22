# shellcheck shell=dash source-path=SCRIPTDIR
# shellcheck source=common.sh
. /tests/vfio/guest/common.sh
first=$(node_of 10.0)
mate=$(node_of 10.1)

refused() {
  expect 2 "$1" spillway nvme bind --yes "$first"
  [ "$(driver_of 10.0) $(driver_of 10.1)" = 'nvme nvme' ]
}

step "a drive that is mounted, here or in another namespace, is refused"
mount -t ext4 -o ro "${first}p1" /mnt
refused 'p1 is mounted on /mnt'
expect 0 'in use: .* mounted on /mnt' spillway nvme list
expect 0 'Drive speed +[0-9.]+ GB/s' spillway doctor -m /mnt/stories260K.gguf
grep -E '^IOMMU +on, translating$' out
grep 'with 0000:00:10.1 (nvme)' out
mkfifo entered release
unshare -m sh -c 'echo >entered; read -r _ <release' &
read -r _ <entered
umount /mnt
refused 'is claimed'
echo >release
wait

step "so is one that is swapped on, or a member of an array"
mkswap "${first}p2" >out
swapon "${first}p2"
refused 'p2 is swapped on'
swapoff "${first}p2"
modprobe md_mod
echo md7 >/sys/module/md_mod/parameters/new_array
echo none >/sys/block/md7/md/metadata_version
cat "/sys/class/block/${first#/dev/}p2/dev" >/sys/block/md7/md/new_dev
refused 'p2 is held by RAID as md7'
echo clear >/sys/block/md7/md/array_state

step "so is one whose IOMMU group holds a mounted drive"
mount -t ext4 -o ro "${mate}p1" /mnt
refused 'shares IOMMU group .* mounted on /mnt'
expect 0 runs spillway nvme map -m /mnt/stories260K.gguf -o model.map
umount /mnt

step "without consent nothing changes"
expect 2 'add --yes' spillway nvme bind FIRST
grep "these are gone: $first" out
expect 0 'Bind 0000:00:10.1' spillway nvme bind --dry-run FIRST
[ "$(driver_of 10.0) $(driver_of 10.1)" = 'nvme nvme' ]

step "a free group is bound whole, for a user, and the unit's command does it again"
echo 'owner:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
mkdir -p /etc/systemd/system
expect 0 Enable spillway nvme bind --yes --user owner --at-boot FIRST
[ "$(driver_of 10.0) $(driver_of 10.1)" = 'vfio-pci vfio-pci' ]
unit=/etc/systemd/system/multi-user.target.wants/spillway-nvme-0000:00:10.0.service
at_boot=$(sed -n 's/^ExecStart=//p' $unit)
expect 0 Remove spillway nvme unbind 00:10.0
[ ! -L $unit ]
node_of 10.0
node_of 10.1
expect 0 'to vfio-pci' sh -c "$at_boot"
chmod 666 /dev/vfio/vfio # as udev does
chmod 755 /tmp /
verify='/build/bin/spillway nvme verify --map model.map'
expect 2 'ulimit -l' su owner -c "$verify"
# shellcheck disable=SC3045
ulimit -l unlimited
expect 0 match su owner -c "$verify"

step "a drive that a program has open is not taken from it"
exec 3<"/dev/vfio/$(basename "$(readlink /sys/bus/pci/devices/0000:00:10.0/iommu_group)")"
expect 2 'A program is using' spillway nvme unbind 00:10.0
expect 2 'Another program is using it' spillway nvme verify --map model.map
