# shellcheck shell=dash source-path=SCRIPTDIR
# shellcheck source=common.sh
. /tests/vfio/guest/common.sh
take_reference /data/stories260K.gguf

step "without an IOMMU, both binding and running need their explicit option"
expect 0 'intel_iommu=on' spillway doctor
expect 2 'No IOMMU guards' spillway nvme bind --yes 00:10.0
expect 0 'to uio_pci_generic' spillway nvme bind --yes --no-iommu 00:10.0
expect 2 'is not bound to vfio-pci' through 'address: "00:10.0", lba: 2048' -m absent.gguf

step "a drive in D3 is woken"
config=/sys/bus/pci/devices/0000:00:10.0/config
byte_at() { od -An -tu1 -j "$1" -N1 $config | tr -d ' '; }
capability=$(byte_at 52)
until [ "$(byte_at "$capability")" = 1 ]; do capability=$(byte_at $((capability + 1))); done
power_state() { echo $(($(byte_at $((capability + 4))) & 3)); }
printf '\003' | dd of=$config bs=1 seek=$((capability + 4)) conv=notrunc 2>err
[ "$(power_state)" = 3 ]
expect 0 "$same_answer" through 'address: "00:10.0", lba: 2048, unsafe_no_iommu: true' -m absent.gguf
[ "$(power_state)" = 0 ]

expect 0 back spillway nvme unbind 00:10.0
[ "$(driver_of 10.0)" = nvme ]
