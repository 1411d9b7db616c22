# shellcheck shell=dash source-path=SCRIPTDIR
# shellcheck source=common.sh
. /tests/vfio/guest/common.sh
take_reference /data/stories260K.gguf

for slot in 10.0 11.0; do
  step "a map alone runs the model on the drive in slot $slot"
  mount -t ext4 -o ro "$(node_of $slot)p1" /mnt
  expect 0 'in [2-9] runs' spillway nvme map -m /mnt/stories260K.gguf -o model.map
  expect 2 'spillway nvme bind' through 'map: model.map' -m stories260K.gguf
  umount /mnt
  expect 0 'to vfio-pci' spillway nvme bind --yes 00:$slot
  expect 0 "$same_answer" through 'map: model.map' -m /mnt/stories260K.gguf
  expect 0 "bytes match the map's checksums" spillway nvme verify --map model.map
done
echo 'context: 64' >other.yaml
expect 0 'GB/s through storage-vfio' spillway nvme bench --map model.map --config other.yaml --seconds 0.2
expect 2 'another plugin' spillway nvme verify --map model.map --set tiers.storage.plugin=storage-uring

step "the conformance suite passes"
mount -t ext4 "$(node_of 12.0)p1" /mnt
expect 2 'Put the map on another drive' spillway nvme map -m /mnt/stories260K.gguf -o /mnt/model.map
mkdir full
mount -t tmpfs -o size=4k none full
expect 0 runs spillway nvme map -m /mnt/stories260K.gguf -o full/model.map
expect 1 'model.map: No space left' spillway nvme map -m /mnt/stories260K.gguf -o full/model.map
[ "$(ls full)" = model.map ]
vfio-conformance prepare /mnt suite.map
cp full/model.map .
cp -r /tests/oracle/fixtures/mistral /mnt
expect 0 'tokenizer.json: ' spillway nvme map -m /mnt/mistral -o folder.map
printf stale | dd of=/mnt/stories260K.gguf bs=1 seek=1000000 conv=notrunc 2>err
umount /mnt
expect 0 'to vfio-pci' spillway nvme bind --yes SCRATCH
vfio-conformance check /mnt suite.map

step "five bytes that changed after the map was made are noticed"
expect 2 'does not hold byte 999424 .* stale' through 'map: model.map' -m stories260K.gguf
expect 2 stale spillway nvme verify --map model.map

step "a map of another drive is refused"
expect 2 'serial SCRATCH, but .* has serial SMALL' \
  through 'map: model.map, address: "00:10.0"' -m stories260K.gguf

step "a folder of sharded safetensors runs from its map"
take_reference /tests/oracle/fixtures/mistral
expect 0 "$same_answer" through 'map: folder.map' -m mistral/

step "unbinding brings the files back"
expect 0 back spillway nvme unbind 00:10.0
mount -t ext4 -o ro "$(node_of 10.0)p1" /mnt
cmp /mnt/stories260K.gguf /data/stories260K.gguf
