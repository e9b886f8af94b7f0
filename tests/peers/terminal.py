"""Runs a command on a terminal of 80 by 24, and prints as JSON what it did there.

Usage: terminal.py AWAITED END COMMAND... Once the command has written AWAITED, it is sent END: a
signal's name, or else keys.
"""

import fcntl
import json
import os
import select
import signal
import struct
import subprocess
import sys
import termios

awaited, end, *command = sys.argv[1:]
ours, theirs = os.openpty()
fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
modes = termios.tcgetattr(theirs)
child = subprocess.Popen(["setsid", "--ctty", *command], stdin=theirs, stdout=theirs, stderr=theirs)
output = b""
while True:
    exited = child.poll() is not None
    if select.select([ours], [], [], 0.05)[0]:
        output += os.read(ours, 1 << 16)
    elif exited:
        break
    if end and awaited.encode() in output:
        if end.startswith("SIG"):
            child.send_signal(signal.Signals[end])
        else:
            os.write(ours, end.encode())
        end = ""

restored = termios.tcgetattr(theirs) == modes
print(json.dumps({"code": child.returncode, "output": output.decode(), "restored": restored}))
