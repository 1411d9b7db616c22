# A model that is larger than VRAM and RAM together, on a desktop that has other work to do.
# What does not fit under these caps is read from the drive in every pass.
tiers:
  vram: 22GiB
  ram: 24GiB
kv_cache: q8             # halves what a long context takes from the weights
