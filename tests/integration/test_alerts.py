"""The shipped alert rules, judged by the real promtool over the metrics of real runs."""

import json
import subprocess

import pytest
from lab import extras
from lab.toolbox import PROJECT
from prometheus_client.parser import text_string_to_metric_families

RULES = PROJECT / "monitoring/alerts.yml"


@pytest.fixture
def fire(tmp_path):
    def require(series, minutes, firing):
        """Fail unless just those alerts fire at the end. `series` are promtool's, with a value for each minute."""
        expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = {"expr": "group by (alertname) (ALERTS)", "eval_time": f"{minutes}m", "exp_samples": expected}
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [query]}
        (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
        done = subprocess.run(
            [extras.promtool(), "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return require


def series_of(*texts):
    """Return each run's metrics as one minute."""
    found = {}
    for minute, text in enumerate(texts):
        for each in (each for family in text_string_to_metric_families(text) for each in family.samples):
            labels = ",".join(f'{name}="{value}"' for name, value in each.labels.items())
            found.setdefault(f"{each.name}{{{labels}}}", ["stale"] * len(texts))[minute] = str(int(each.value))
    return {name: " ".join(values) for name, values in found.items()}


def test_a_lost_card_stays_lost_while_nvml_hangs_and_a_node_is_down(lab, node, ct, tmp_path, fire):
    def status(**options):
        lab.play("gpu_status.yml", vmid=200, gpu_reset_metrics=str(tmp_path / "gpu.prom"), **options)
        return (tmp_path / "gpu.prom").read_text()

    healthy = status()
    fire(series_of(healthy), 0, [])
    node.nvml_fault("lost", gpu=1)
    lost = status()
    node.nvml_fault("hang")
    blind = status(inventory="pve1,pve9", gpu_reset_nvml_timeout=1)
    fire(
        series_of(healthy, lost, blind), 2, ["GpuCardLost", "GpuCardsUnverified", "GpuNodeUnreachable", "GpuRunFailed"]
    )


def test_unused_cards_and_a_run_that_was_given_up(node, lab, ct, tmp_path, fire):
    node.call("pct_gpu_launch", vmid=200, command="exit 3")
    lab.play("watchdog.yml", vmid=200, gpu_reset_metrics=str(tmp_path / "gpu.prom"))
    series = series_of((tmp_path / "gpu.prom").read_text())
    fire(series, 0, ["GpuWatchdogGaveUp", "GpuRunFailed"])
    series[next(name for name in series if "job_unused_seconds" in name)] = "7300"
    fire(series, 0, ["GpuWatchdogGaveUp", "GpuRunFailed", "GpuCardsUnused"])


def test_a_status_that_goes_on_hides_no_dead_nightly_reset_or_watchdog(fire):
    stamp = 'cleanslate_gpu_run_timestamp_seconds{{playbook="{}"}}'.format
    series = {stamp("gpu_status"): "0+60x1600", stamp("reset_fleet"): "0x1600", stamp("watchdog"): "0+60x1500"}
    fire(series, 1500, [])
    fire(series, 1600, ["GpuRunMissing", "GpuWatchdogMissing"])
