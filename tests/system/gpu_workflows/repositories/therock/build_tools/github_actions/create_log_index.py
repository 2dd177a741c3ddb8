import pathlib
import sys

pathlib.Path(sys.argv[1].partition("=")[2], "index.html").touch()
