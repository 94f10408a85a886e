"""How people are told."""

import re
import socket

from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output import delivery, messages
from hypothesis import given
from hypothesis import strategies as st


@given(st.lists(st.sampled_from(["@here", "<!all>", "[a](b)", "https://x.example", "x.com", "*", "`", "\n", "a", " "])))
def test_a_jobs_name_is_no_mention_link_or_markup(pieces):
    assert not re.search(r"[@<>\[\]*`\n]|://|\.com|\.example", messages.inert("".join(pieces)))


def test_a_server_that_never_answers_is_a_warning_within_the_deadline(monkeypatch):
    monkeypatch.setattr(delivery, "_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"json://127.0.0.1:{silent.getsockname()[1]}/s3cret"
        sent = delivery.deliver([url], [(messages.Message("title", "body", "info"), [])])
    assert sent.arrived == [[]]
    assert "URL 1 has failed" in sent.warnings[0]
