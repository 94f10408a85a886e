# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations

from ..plugin_utils._modules.action import ModuleAction


class ActionModule(ModuleAction):
    module = "gpu_run_info"
