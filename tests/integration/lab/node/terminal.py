"""A person at a terminal: terminal.py LINE COMMAND... runs the command on a pty, and types the line."""

import os
import pty
import select
import sys

child, screen = pty.fork()
if child == 0:
    os.execvpe(sys.argv[2], sys.argv[2:], {**os.environ, "TERM": "vt100", "HOME": "/root"})
if sys.argv[1]:
    os.read(screen, 4096)
    while select.select([screen], [], [], 0.5)[0]:  # until it has drawn its prompt
        os.read(screen, 4096)
    os.write(screen, sys.argv[1].encode() + b"\r")
while os.read(screen, 4096):
    pass
