import pathlib
import sys
import tarfile

for archive in pathlib.Path(sys.argv[-1]).glob("artifacts/*"):
    print(">", archive.name, "has", *sorted(tarfile.open(archive).getnames()))
