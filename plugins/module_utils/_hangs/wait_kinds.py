# SPDX-License-Identifier: GPL-3.0-or-later
"""What a thread is doing when the watch ends."""

RUNS = "runs"
ITSELF = "itself"  # waits, with no time limit, for a lock, a pipe or a child of its own job
POLLS = "polls"  # the same with a time limit, on descriptors
TIMER = "timer"
CLIENTS = "clients"  # of a socket on which it listens
PEER = "peer"  # a connection that leaves the job
OUTSIDE = "outside"  # a terminal, a signal, a pipe or a lock that somebody else has too
DISK = "disk"
STOPPED = "stopped"
UNKNOWN = "unknown"
