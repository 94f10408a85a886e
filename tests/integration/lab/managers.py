"""Real managers in a lab container, each with a job and a dashboard. The lab's network reaches nothing."""

import json
import shlex

from .containers import until

_SUPERVISORD = """
[supervisord]
logfile=/dev/null
logfile_maxbytes=0
pidfile=%(here)s/pid
childlogdir=%(here)s
[unix_http_server]
file=%(here)s/socket
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[supervisorctl]
serverurl=unix://%(here)s/socket
"""
_LINKS = "mkdir -p /run/image/tmp /run/image/usr; cd /run/image; for d in bin lib lib64; do ln -s usr/$d $d; done"


def supervisord_config(job, dashboard):
    return _SUPERVISORD + "".join(
        f"[program:{name}]\ncommand={command}\nautorestart=true\nstopwaitsecs=1\nstartsecs=0\n"
        for name, command in (("train", job), ("board", dashboard))
    )


def supervisord(ct, job, dashboard, user="root"):
    home, run = ("/root", ct.sh) if user == "root" else ("/home/alice", ct.as_alice)
    ct.write(f"{home}/my.conf", supervisord_config(job, dashboard))
    run(f"cd {home}; supervisord -c my.conf")


def pm2_app(name, command, **settings):
    script, *arguments = shlex.split(command)
    return {"name": name, "script": script, "args": arguments, "interpreter": "none", **settings}


def pm2_apps(ct, *apps):
    ct.write("/root/apps.json", json.dumps({"apps": apps}))
    ct.sh("export HOME=/root PM2_DISCRETE_MODE=true; pm2 start /root/apps.json </dev/null >/dev/null 2>&1")


def pm2(ct, job, dashboard):
    pm2_apps(ct, pm2_app("train", job), pm2_app("board", dashboard))


def docker(ct, job, dashboard, *options):
    ct.sh("mkdir -p /var/lib/docker; ln -s /run /var/run; mount -t tmpfs none /var/lib/docker")
    ct.spawn("dockerd", "--bridge=none", "--iptables=false", "--ip-forward=false")
    until(lambda: "Server" in ct.run("docker", "version", check=False), "dockerd")
    _run_both(ct, "docker", job, dashboard, options)


def podman(ct, job, dashboard, *options):
    ct.sh("mkdir -p /var/lib/containers; mount -t tmpfs none /var/lib/containers")
    settings = '[engine]\nruntime="runc"\ncgroup_manager="cgroupfs"\nevents_logger="none"\n'
    settings += "[containers]\npids_limit=0\ndefault_ulimits=[]\n"
    ct.write("/etc/containers/containers.conf", settings)
    ct.write("/etc/containers/policy.json", '{"default": [{"type": "insecureAcceptAnything"}]}')
    _run_both(ct, "podman", job, dashboard, options)


def _run_both(ct, engine, job, dashboard, options):
    ct.sh(f"{_LINKS}; tar c . | {engine} import - lab")
    # The stand-in card needs a mount of its own. The network is the lab container's, which reaches nothing.
    shared = "--network=host --restart=always --cap-add=SYS_ADMIN --security-opt=seccomp=unconfined"
    shared += " -v /usr:/usr:ro -v /dev/.gpu:/dev/.gpu -v /root:/root"
    devices = " ".join(f"--device=/dev/nvidia{gpu ^ 1}" for gpu in ct.gpus)
    for name, command in (("train", job), ("board", dashboard)):
        ct.sh(f"{engine} run -d --name={name} {shared} {devices} {shlex.join(options)} lab {command}")


def user_manager(ct):
    """alice's own systemd. Returns a function that runs her shell lines."""
    ct.sh("install -d -o 1000 -m 700 /run/user/1000")
    ct.write("/home/alice/.config/systemd/user/lab.target", "[Unit]\nDefaultDependencies=no\n")
    settings = ("User=1000", "Delegate=yes", "Type=notify", "Environment=XDG_RUNTIME_DIR=/run/user/1000")
    ct.unit("user@1000", "/lib/systemd/systemd --user --unit=lab.target", *settings)
    return lambda script, **options: ct.as_alice(f"export XDG_RUNTIME_DIR=/run/user/1000; {script}", **options)
