# The user-space NVMe driver. It takes a whole drive from the kernel: read docs/storage.md first.
#   spillway nvme map -m /mnt/models/model.gguf -o configs/model.map
#   sudo umount /mnt/models && sudo spillway nvme bind /dev/nvme1n1 --user "$USER"
#   spillway run --config configs/storage-vfio.yaml -m model.gguf -p Hello
tiers:
  storage:
    plugin: storage-vfio
    options:
      map: model.map   # relative to this file
      # For a GGUF that was written to the raw drive, these two replace the map:
      # address: "0000:01:00.0"
      # lba: 0
      issuer: cpu      # or gpu: a CUDA kernel writes the commands, rings the doorbells and polls
