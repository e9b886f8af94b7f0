"""Runs a command on a terminal, and types an answer. Usage: answer.py ANSWER COMMAND..."""

import os
import pty
import subprocess
import sys

ours, theirs = pty.openpty()
command = subprocess.Popen(sys.argv[2:], stdin=theirs, stdout=theirs, stderr=theirs)
os.close(theirs)
shown = b""
while b"[y/N]" not in shown:
    shown += os.read(ours, 4096)
os.write(ours, sys.argv[1].encode() + b"\n")
print(shown.decode())
sys.exit(command.wait())
