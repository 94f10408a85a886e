"""For the tests alone: Ansible packs each module anew in every run, which takes a quarter of a short one's time."""

import contextlib
import os
from pathlib import Path

from ansible import constants, release
from ansible.plugins.callback import CallbackBase


def _share(source, target):
    target.mkdir(parents=True, exist_ok=True)
    for path in source.glob("*cleanslate*"):
        if not path.name.endswith("-part"):
            with contextlib.suppress(OSError):
                (target / path.name).hardlink_to(path)


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "packed_once"

    def v2_playbook_on_start(self, playbook):
        self._own = Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache")
        self._shared = Path(os.environ["LAB_PACKED"], release.__version__)
        _share(self._shared, self._own)

    def v2_playbook_on_stats(self, stats):
        _share(self._own, self._shared)
