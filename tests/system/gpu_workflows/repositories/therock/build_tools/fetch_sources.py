#!/usr/bin/env python3
import os
import pathlib
import subprocess

pathlib.Path("TheRock/fetched").touch()
print(">", "in", os.getcwd(), "of", pathlib.Path("/opt/python/image").read_text())
print(">", subprocess.getoutput("git log -1 --format=%H"))
print(">", pathlib.Path("TheRock/.git/HEAD").read_text().strip())
