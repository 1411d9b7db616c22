# A 70B on one consumer GPU, with a 1B of the same family drafting for it. The answers stay the
# same, and each pass keeps several tokens. The first run downloads 43 GB.
model: hf:bartowski/Llama-3.3-70B-Instruct-GGUF:Q4_K_M
policies:
  draft:
    model: hf:bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_K_M
