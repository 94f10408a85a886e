"""Caches with the shapes of real ones, for tests that do not need PyTorch itself."""

import io
import pickle
import struct
import tarfile
from dataclasses import dataclass

H = "q" * 49
ELF = b"\x7fELF\x02\x01".ljust(40, b"\0") + struct.pack("<Q10xHHH", 64, 64, 1, 0) + b"\0" * 64
PICKLE = pickle.dumps(list(range(50)))
KERNEL = f"ab/cab{H}.main.so"
BEST_CONFIG = f"cd/{'0f' * 32}.best_config"
GRAPH = f"fxgraph/ab/fab{H}/ab{H}"
HEADER = f"precompiled_headers/cab{H}.h.gch"
TRITON = {
    f"{'A7' * 26}/{name}": content for name, content in (("__grp__k.json", b"{}"), ("k.cubin", ELF), ("k.ptx", b"//"))
}
INDUCTOR = {
    KERNEL: ELF,
    f"ab/cab{H}.py": b"call = 1\n",
    f"ab/cab{H}.so.load_ok": b"",
    BEST_CONFIG: b'{"XBLOCK": 64}',
    GRAPH: PICKLE,
    f"aotautograd/aab{H}/ab{H}": PICKLE,
    f"locks/cab{H}.lock": b"",
    HEADER: b"gpch+014",
    **{f"triton/0/{name}": content for name, content in TRITON.items()},
}


@dataclass
class Tree:
    container: object
    root: str
    contents: dict

    @property
    def files(self):
        return sorted(self.contents)

    @property
    def bytes(self):
        return sum(map(len, self.contents.values()))

    def present(self):
        top = self.container.path(self.root)
        return [name for name in self.files if (top / name).exists()]


def plant_tree(container, root, contents, uid=0):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, content in contents.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    script = f'mkdir -p "$1" && tar -xmf - -C "$1" && chown -R {uid} "$1"'
    container.run("sh", "-c", script, "-", root, stdin=archive.getvalue())
    return Tree(container, root, contents)


def plant_inductor(container, root, uid=0):
    return plant_tree(container, root, INDUCTOR, uid)
