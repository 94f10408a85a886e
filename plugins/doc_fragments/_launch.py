# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  command:
    description: The shell line that starts the run. Secrets belong in O(env), as a command line is public in its
      container.
    type: str
  user:
    description: The container's user, by name or uid. The run gets that user's groups and login environment.
    type: str
    default: root
  chdir:
    description: The folder in which it starts. By default the user's home, to which V(~) and a relative path refer.
    type: str
  env:
    description: Variables for the run, over those of the login.
    type: dict
  log:
    description: The file for its output, relative to O(chdir). An earlier file of that name gets a number. By
      default, a new one in the user's home.
    type: str
  wait:
    description: Seconds for it to take a card. A run that takes longer fails the task, and is left running.
    type: raw
    default: 300
  retries:
    description: How often C(watchdog.yml) may start the run again.
    type: int
    version_added: 1.2.0
  name:
    description: The run's name. By default it is the name of its script, with a number if another run has that.
    type: str
    version_added: 2.0.0
  idle_after:
    description: For how long this run may do no work before the watchdog takes it for stuck. By default, the
      watchdog's own limit holds.
    type: raw
    version_added: 2.0.0
  hung_after:
    description: For how long this run may be stalled before the watchdog takes it for hung. By default, the
      watchdog's own limit holds.
    type: raw
    version_added: 2.0.0
  grace:
    description: The seconds that this run gets to save when it is stopped or started again. By default, the grace of
      the playbook that does so holds.
    type: raw
    version_added: 2.0.0
"""
