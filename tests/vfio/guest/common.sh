# shellcheck shell=dash
# What the scenarios share.

step() { echo "[$(cut -d' ' -f1 /proc/uptime)] $*"; }

give_up() {
  echo "FAILED: $*"
  cat out err
  exit 1
}

# expect STATUS PATTERN COMMAND...: it exits so, and prints a match on either stream.
expect() {
  local wanted="$1" pattern="$2" status=0
  shift 2
  "$@" >out 2>err </dev/null || status=$?
  [ "$status" = "$wanted" ] || give_up "$* exited with $status, not $wanted"
  grep -qE -e "$pattern" out err || give_up "$* did not print $pattern"
}

# Every weight is read from storage in every pass. Little VRAM keeps the survey of the roads short.
generate() {
  spillway run --json -p 'Once upon' -n 4 -t 0 -c 64 --vram 5MiB --set kernels.host.plugin=none \
    --set tiers.device.weights=0 --set tiers.host.weights=0 --set policies.draft.plugin=none "$@"
}

# through OPTIONS ARGUMENT...: generates through storage-vfio.
through() {
  echo "tiers: {storage: {plugin: storage-vfio, options: {$1}}}" >pipeline.yaml
  shift
  generate --config pipeline.yaml "$@"
}

# take_reference MODEL: sets same_answer to a pattern for the hash that storage-mmap gives.
take_reference() {
  expect 0 '"storage": ?[1-9]' generate -m "$1" --set tiers.storage.plugin=storage-mmap
  same_answer=$(grep -oE '"logits_hash": ?"[0-9a-f]+"' out)
  step "storage-mmap gives $same_answer"
}

driver_of() { basename "$(readlink "/sys/bus/pci/devices/0000:00:$1/driver")"; }

# The first namespace of the drive in a slot, once the kernel has found it and its partitions.
node_of() {
  until spillway nvme list >drives && sed -n "/^0000:00:$1/,/state/p" drives | grep -oE '/dev/nvme\w+'; do
    sleep 0.5
  done
}

# Passes a command to QEMU's monitor, and waits until it is done.
monitor() {
  echo "@monitor $*" >/dev/console
  read -r _ </dev/console
}
