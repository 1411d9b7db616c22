# shellcheck shell=dash source-path=SCRIPTDIR
# shellcheck source=common.sh
. /tests/vfio/guest/common.sh
take_reference /data/stories260K.gguf
for slot in 10.0 11.0 12.0 13.0; do expect 0 'to vfio-pci' spillway nvme bind --yes 00:$slot; done

step "ntransformer's variables, with blocks of 512 bytes"
export GPUNVME_PCI_BDF=0000:00:10.0 GPUNVME_GGUF_LBA=2048
expect 0 "$same_answer" through '' -m /data/stories260K.gguf
expect 0 'bytes match the file' spillway nvme verify -m /data/stories260K.gguf
expect 2 'does not hold' through '' -m /data/stories-wide-Q4_K_M.gguf
unset GPUNVME_PCI_BDF GPUNVME_GGUF_LBA

step "an LBA alone, with blocks of 4096 bytes"
expect 0 "$same_answer" through 'address: "00:11.0", lba: 256' -m absent.gguf
expect 2 'No GGUF starts at block 255' through 'address: "00:11.0", lba: 255' -m absent.gguf

step "a read error that passes, and one that stays"
expect 0 "$same_answer" through 'address: "00:12.0", lba: 2048' -m absent.gguf
grep 'again: the drive reports status 0x281' err
expect 1 'cannot read .* from block [0-9]+: the drive reports status 0x281' \
  through 'address: "00:13.0", lba: 2048' -m absent.gguf
[ ! -s out ]

step "a time-out that stays, and one that passes"
slow='address: "00:10.0", lba: 2048, timeout_ms: 500'
monitor block_set_io_throttle SMALL 0 2000 0 0 0 0
expect 1 'cannot read .* from block [0-9]+: the drive did not answer' \
  through "$slow, retries: 1" -m absent.gguf
rm err
{
  until grep -qs 'was reset' err; do sleep 0.2; done
  monitor block_set_io_throttle SMALL 0 0 0 0 0 0
} &
expect 0 "$same_answer" through "$slow, retries: 20" -m absent.gguf
grep -m1 'did not answer within 500 ms, and was reset' err
