"""Copies of a GGUF model with other metadata or other weights."""

import shutil

import gguf


def with_metadata(source, path, entries):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not (key.startswith("GGUF.") or key == "general.architecture" or key in entries):
            writer.add_key_value(key, field.contents(), *field.types)
    for key, value in entries.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def with_sampling(source, path, **settings):
    return with_metadata(source, path, {f"general.sampling.{k}": v for k, v in settings.items()})


def fine_tuned(source, path, tensor_name):
    """The same name, size and norms, as after a merged LoRA. The tensor holds floats."""
    shutil.copyfile(source, path)
    (tensor,) = (t for t in gguf.GGUFReader(path, "r+").tensors if t.name == tensor_name)
    tensor.data[...] *= 1.01
    return path
