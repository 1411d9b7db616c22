# A model larger than VRAM and RAM, streamed from its file. This needs no set-up, and is what the
# built-in pipeline does for such a model; write it out only to set options.
tiers:
  storage:
    plugin: storage-uring
    options:
      # The same model on other drives, as files or folders. Each drive serves its share.
      copies: []
