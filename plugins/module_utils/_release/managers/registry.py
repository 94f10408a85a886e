# SPDX-License-Identifier: GPL-3.0-or-later
"""The managers that we can ask. To add a manager, write a file beside this one and list it here."""

from __future__ import annotations

from . import engines, mps, pm2, supervisord, systemd
from .base import Manager

MANAGERS: tuple[Manager, ...] = (
    engines,
    mps,
    pm2,
    supervisord,
    systemd,
)
