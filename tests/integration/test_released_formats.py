"""Today's report and history have all that those of release 1.0.0 had, in the scene in which it wrote them."""

import json

from lab.caches import plant_inductor
from lab.released import released, shape


def test_no_key_has_gone_or_changed_its_type(lab, node, ct):
    ct.plant("zombie"), ct.plant("monitor"), plant_inductor(ct, "/tmp/torchinductor_root")
    play = lab.play("reset_training_node.yml", vmid=200)
    history = json.loads(node.path(play.row["evidence_file"]).read_text())
    assert shape(released("report")) - shape(play.report) == set()
    assert shape(released("history")) - shape(history) == set()
    assert play.report["schema"] == 1
    assert history["format"] == 1
