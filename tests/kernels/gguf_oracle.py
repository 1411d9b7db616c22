"""Usage: gguf_oracle.py FOLDER

Decodes each file in FOLDER, which holds blocks of the type that it is named after, with the `gguf`
package. The floats go to the same name with `.decoded` added.
"""

import sys
from pathlib import Path

import gguf
import numpy as np

for path in list(Path(sys.argv[1]).iterdir()):
    kind = gguf.GGMLQuantizationType[path.name]
    gguf.dequantize(np.fromfile(path, dtype=np.uint8), kind).tofile(f"{path}.decoded")
