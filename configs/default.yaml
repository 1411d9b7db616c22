# The built-in pipeline: what applies wherever your file and your flags are silent.
# Every key is optional. A size is `auto`, or written like 200KiB or 24GiB.
# Where a key lists several plugins, the first that can run on the machine is taken.

context: auto            # the trained length, or the longest that fits; unused context is free
pass_tokens: 4096        # the most tokens in one pass; longer prompts take several
span_tokens: auto        # with experts on the drive, so many go through each layer together
kv_cache: f16            # or q8, at half the size
plugin_paths: []         # more folders to find plugins in, relative to this file

kernels:
  # `count` is the number of GPUs, and `share` the part of the streamed weights that goes to those
  # after the first.
  device: {plugin: [kernels-cuda, kernels-cpu], count: auto, share: auto}
  # Computes a share of the RAM tier in place while the link carries the rest.
  host: {plugin: kernels-cpu, share: auto}

tiers:
  tile: auto
  vram: auto             # caps all that the process takes of each GPU, as --vram does
  ram: auto              # likewise, as --ram does
  warm_start: true       # fills the caches with the experts that earlier runs chose most
  # `weights` caps the dense weights, `experts` the cache of routed experts, and `state` what is
  # kept of idle conversations.
  device: {weights: auto, experts: auto, state: auto, ring: auto}
  host: {plugin: storage-pinned, weights: auto, experts: auto, state: auto, ring: auto}
  storage:
    plugin: storage-mmap
    timeout: 60          # seconds after which a read that has not returned fails its pass
    # Takes over when weights must be read in every pass, unless you set up storage yourself.
    streaming: {plugin: [storage-uring, storage-mmap]}

policies:
  prefetch: {plugin: prefetch-policy}
  skip: {plugin: none}
  # Unless you name it yourself, this plugin drafts only when weights are streamed.
  # A number in nodes or depth turns self-tuning off; `children: 1` makes a chain.
  # `head` is the model's own draft head: true, false, or auto for while it saves time.
  # `device` is the GPU that a draft model lives on, counted from 0 among those in use.
  draft: {plugin: draft-lookup, head: auto, device: auto, nodes: auto, depth: auto, children: auto}
