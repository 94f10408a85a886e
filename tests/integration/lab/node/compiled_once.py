"""For the tests alone: a node's Python compiles each file of a module twice for every task."""

import hashlib
import marshal
import os
import zipimport

_compile = zipimport._compile_source


def _remembered(path, source):
    name = path.partition(".zip/")[2]
    stored = f"/run/compiled/{hashlib.sha1(name.encode() + source).hexdigest()}"
    if os.path.exists(stored):
        with open(stored, "rb") as file:
            return marshal.loads(file.read())
    code = _compile(name, source)
    draft = f"{stored}.{os.urandom(8).hex()}"
    with open(draft, "wb") as file:
        marshal.dump(code, file)
    os.rename(draft, stored)
    return code


if os.access("/run/compiled", os.W_OK):
    zipimport._compile_source = _remembered
