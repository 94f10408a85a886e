"""The shipped alert rules, queries and dashboard, judged by the real promtool and Prometheus."""

import contextlib
import json
import re
import socket
import subprocess
import time

import jinja2
import pytest
import requests
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._output import metrics
from lab import extras
from lab.containers import until
from lab.toolbox import PROJECT
from prometheus_client.parser import text_string_to_metric_families

RULES = PROJECT / "monitoring/alerts.yml"


@pytest.fixture
def promtool(tmp_path):
    def require(series, minutes, query, expected):
        """Fail unless the query gives these values by labels. `series` are promtool's, with a value for each minute."""
        samples = [{"labels": labels, "value": value} for labels, value in expected.items()]
        asked = {"expr": query, "eval_time": f"{minutes}m", "exp_samples": samples}
        inputs = [{"series": name, "values": values.strip()} for name, values in series.items()]
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [asked]}
        interval = "1m" if minutes <= 60 else "10m"
        document = {"rule_files": [str(RULES)], "evaluation_interval": interval, "tests": [test]}
        (tmp_path / "test.yml").write_text(json.dumps(document))
        done = subprocess.run(
            [extras.promtool(), "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return require


@pytest.fixture
def fire(promtool):
    def require(series, minutes, firing):
        """Fail unless just those alerts fire at the end."""
        query = 'group by (alertname) (ALERTS{alertstate="firing"})'
        promtool(series, minutes, query, {f'{{alertname="{name}"}}': 1 for name in firing})

    return require


def series_of(*texts):
    """Return each run's metrics as one minute."""
    found = {}
    for minute, text in enumerate(texts):
        for sample in (sample for family in text_string_to_metric_families(text) for sample in family.samples):
            labels = ",".join(f'{name}="{value}"' for name, value in sample.labels.items())
            found.setdefault(f"{sample.name}{{{labels}}}", ["stale"] * len(texts))[minute] = str(int(sample.value))
    return {name: " ".join(values) for name, values in found.items()}


@pytest.mark.thorough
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


STAMP = 'cleanslate_gpu_run_timestamp_seconds{{playbook="{}"}}'.format
DAY = 24 * 60  # minutes


def test_a_status_that_goes_on_hides_no_dead_nightly_reset_or_watchdog(fire):
    nights = f"0x{DAY - 1} 86400x{DAY - 1} 172800x{2 * DAY}"
    series = {
        STAMP("gpu_status"): f"0+60x{4 * DAY}",
        STAMP("reset_fleet"): nights,
        STAMP("watchdog"): f"0+60x{3 * DAY}",
    }
    fire(series, 3 * DAY, [])
    fire(series, 3 * DAY + 180, ["GpuRunMissing", "GpuWatchdogMissing"])


def test_a_watchdog_that_has_never_written_its_file_is_missing(fire):
    fire({STAMP("gpu_status"): "0+60x30"}, 30, ["GpuWatchdogMissing"])


def test_a_playbook_that_was_run_once_by_hand_is_forgotten_after_a_day(fire):
    failed = 'cleanslate_gpu_run_failed{playbook="prelaunch"}'
    series = {STAMP("watchdog"): f"0+60x{2 * DAY}", STAMP("prelaunch"): f"0x{2 * DAY}", failed: f"1x{2 * DAY}"}
    fire(series, 60, ["GpuRunFailed"])
    fire(series, 2 * DAY, [])


def test_the_shipped_unit_writes_the_watchdogs_metrics(lab, ct, tmp_path, fire):
    unit = (PROJECT / "systemd/cleanslate-gpu-watchdog.service").read_text()
    paths = {
        "/opt/cleanslate-gpu/.venv/bin/": "",
        "/opt/cleanslate-gpu": str(PROJECT),
        "/etc/cleanslate-gpu/inventory.yml": "pve1,",
        "${METRICS}": str(tmp_path / "new/watchdog.prom"),
    }
    command = re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1]
    for shipped, own in paths.items():
        command = command.replace(shipped, own)
    done = subprocess.run(command.split(), **lab.process_options())
    assert done.returncode == 0, done.stdout
    assert re.search(r"^Environment=METRICS=/\S+\.prom$", unit, re.MULTILINE)
    series = series_of((tmp_path / "new/watchdog.prom").read_text())
    fire({name: f"{value}x20" for name, value in series.items()}, 20, [])


def test_the_queries_in_the_docs_add_up_the_hours_while_the_watchdog_lives(promtool):
    held, unused = re.findall(r"```promql\n(.*?)```", (PROJECT / "docs/monitoring.md").read_text(), re.DOTALL)
    cards = 'cleanslate_gpu_cards_{}{{playbook="{}",vmid="{}",user="{}"}}'.format

    def passes(value, hours):
        """Each fifth scrape finds a pass under way, and so no figure."""
        return f"stale {value}x3 " * (12 * hours)

    series = {
        STAMP("watchdog"): "0+60x600 36000x600",  # it dies after ten hours, and its file stays
        STAMP("gpu_status"): "0+60x1200",
        cards("held", "watchdog", 200, "alice"): passes(4, 6) + "stale",
        cards("held", "watchdog", 201, "alice"): passes(1, 2) + "stale",
        cards("held", "gpu_status", 200, "alice"): "4x360",
        cards("unused", "watchdog", 200, "alice"): passes(0, 3) + passes(4, 3) + "stale",
        cards("held", "watchdog", 200, "bob"): passes(1, 10) + "1x600",
    }
    to_the_hour = "round({})".format
    promtool(series, 1200, to_the_hour(held), {'{user="alice"}': 26, '{user="bob"}': 10})
    promtool(series, 1200, to_the_hour(unused), {'{user="alice"}': 12})


def test_a_containers_user_names_make_few_and_plain_labels():
    names = ["alice", 'x"} 1\n', "<b>", "\u202e", "a" * 33, None, *(f"user{number}" for number in range(100))]
    jobs = [
        {"user": name, "gpus": [0], "used_mib": 1000 - at, "live": True, "state": "working", "ended": False}
        for at, name in enumerate(names)
    ]
    users = {labels["user"] for _, labels, _ in metrics._of_users(jobs, {})}
    assert users == {"alice", "(other)", *(f"user{number}" for number in range(15))}


@contextlib.contextmanager
def prometheus_with(text, hours, folder):
    """Run a real Prometheus that has seen this file for some hours, and yield the function that asks it."""
    now = int(time.time())
    lines = []
    for name, value in series_of(text).items():
        for moment in range(now - hours * 3600, now, 60):
            lines.append(f"{name} {moment if 'run_timestamp' in name else value} {moment}\n")
    (folder / "past.txt").write_text("".join(lines) + "# EOF\n")
    (folder / "config.yml").write_text("")
    backfill = [extras.promtool(), "tsdb", "create-blocks-from", "openmetrics", "past.txt", "data"]
    subprocess.run(backfill, cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with open(folder / "log", "w") as log:
        server = subprocess.Popen([extras.promtool().with_name("prometheus"), *options], cwd=folder, stderr=log)

    def ask(query):
        with requests.Session() as session:
            session.trust_env = False
            answer = session.get(f"http://{address}/api/v1/query", params={"query": query, "time": now}).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]

    try:
        until(lambda: "Server is ready" in (folder / "log").read_text(), "Prometheus")
        yield ask
    finally:
        server.terminate()
        server.wait()


@pytest.mark.thorough
def test_each_panel_of_the_dashboard_shows_what_is_on_the_cards(lab, tmp_path):
    node = lab.node(gpus=4)
    ct = node.container(200, gpus=[0, 1, 2])
    stopped = node.container(201, gpus=[3])
    ct.plant("job", does="serve", gpus=[0, 1], uid=1000)
    ct.plant("job", does="count", gpus=[1], uid=1000)
    for container, job in ((ct, ct.holder("job", does="count", gpus=[2])), (stopped, stopped.holder("job"))):
        node.call("pct_gpu_launch", vmid=container.vmid, command=job.command, wait=0, gpus=container.gpus[-1])
        job.wait()
    stopped.stop()
    until(lambda: any(job["unused_seconds"] for job in node.call("gpu_holder_info", vmid=200, stacks=False)["jobs"]))
    lab.play("watchdog.yml", gpu_reset_metrics=str(tmp_path / "gpu.prom"), gpu_reset_stacks=False)

    shown = {}
    with prometheus_with((tmp_path / "gpu.prom").read_text(), 2, tmp_path) as ask:
        for panel in json.loads((PROJECT / "monitoring/dashboard.json").read_text())["panels"]:
            (target,) = panel["targets"]
            legend = jinja2.Template(target.get("legendFormat", ""), undefined=jinja2.StrictUndefined)
            results = ask(target["expr"].replace("$playbook", "watchdog").replace("$__range", "7d"))
            values = {legend.render(result["metric"]): round(float(result["value"][1])) for result in results}
            shown[panel["title"]] = {name: value for name, value in values.items() if value or not name}

    assert shown == {
        "Since the last look": {"": 60},
        "Containers with a run that was given up": {"": 1},
        "Broken cards": {"": 0},
        "Card-hours by user": {"alice": 4, "root": 2},
        "Unused card-hours by user": {"alice": 2},
        "Cards held": {"alice": 2, "root": 1},
        "Cards unused": {"alice": 1},
        "Runs": {"running": 1, "interrupted": 1},
        "Memory in use": {"pve1 GPU 0": 1 << 30, "pve1 GPU 1": 2 << 30, "pve1 GPU 2": 1 << 30},
    }
