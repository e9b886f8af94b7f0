"""Runs a command on a terminal, types a line at it, and prints all that the terminal got.

Usage: on_terminal.py LINE PROGRAM [ARGUMENT...]
"""

import contextlib
import os
import subprocess
import sys
import termios

ours, theirs = os.openpty()
modes = termios.tcgetattr(theirs)
modes[3] &= ~termios.ECHO
termios.tcsetattr(theirs, termios.TCSANOW, modes)
os.write(ours, sys.argv[1].encode() + b"\n")
child = subprocess.Popen(sys.argv[2:], stdin=theirs, stdout=theirs, stderr=theirs)
os.close(theirs)
# Reading fails once the command has closed its end.
with contextlib.suppress(OSError):
    while chunk := os.read(ours, 65536):
        sys.stdout.buffer.write(chunk)
sys.exit(child.wait())
