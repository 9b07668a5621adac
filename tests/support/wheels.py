"""Makes small real Python packages, so that tests of builds need no large downloads."""

import io
import tarfile
import zipfile

# An extension whose docstring is the C expression `text`.
C_MODULE = """#include <Python.h>
static PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}", {text}}};
PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModule_Create(&module); }}
"""


def wheel(name, version, *, requires=(), files=None, tag="py3-none-any", scripts=()):
    """A wheel's file name and bytes. Its module has `VERSION`, and a `main` that prints it."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    content = {
        f"{module}/__init__.py": f"VERSION = {version!r}\ndef main(): print(VERSION)\n",
        **(files or {}),
        f"{info}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {it}" for it in requires)]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": "[console_scripts]\n"
        + "".join(f"{script} = {module}:main\n" for script in scripts),
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path, data in content.items():
            zipped.writestr(zipfile.ZipInfo(path), data)
    return f"{module}-{version}-{tag}.whl", archive.getvalue()


def sdist(name, version, files):
    """The file name and bytes of a source package with these files, a setup.py among them."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"{name}-{version}/{path}")
            entry.size, entry.mtime = len(text.encode()), 1_600_000_000
            tar.addfile(entry, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", archive.getvalue()
