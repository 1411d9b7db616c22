# How fast would a model run from a given drive? Put it in /dev/shm, or on a faster drive, and the
# reads are held to this speed and latency.
tiers:
  storage:
    plugin: storage-uring
    options: {simulate_bandwidth: 7GB, simulate_latency_us: 80}
