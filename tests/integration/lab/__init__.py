"""Fake Proxmox nodes with real LXC, sshd and processes. docs/lab.md describes them."""
