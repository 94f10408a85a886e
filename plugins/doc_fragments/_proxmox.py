# SPDX-License-Identifier: GPL-3.0-or-later
from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  vmid:
    description:
      - The container, by its id, or by its name if no other in the cluster has it.
      - Also a list, a text such as V(200,201), or V(all) for every running container with a GPU.
      - With it, the module runs as root on the node. Without it, it acts on the machine where it runs.
    type: raw
  match_tags:
    description: Leave out containers that have none of these Proxmox tags.
    type: list
    elements: str
  match_names:
    description: Leave out containers whose name fits none of these shell patterns.
    type: list
    elements: str
  api_host:
    description:
      - The Proxmox API's host, from E(PROXMOX_HOST) if not given.
      - With no credentials at all, the module acts as C(root@pam) through C(pvesh). Half-given ones are refused.
    type: str
  api_port:
    description: The API's port, from E(PROXMOX_PORT) if not given.
    type: int
    default: 8006
  api_user:
    description: The user with its realm, from E(PROXMOX_USER) if not given, and else C(root@pam).
    type: str
  api_password:
    description: The user's password, from E(PROXMOX_PASSWORD) if not given. It wins over a token.
    type: str
  api_otp:
    description: A one-time password to go with O(api_password), from E(PROXMOX_OTP) if not given.
    type: str
  api_token_id:
    description: The token's name, or its whole C(user@realm!name), from E(PROXMOX_TOKEN_ID) if not given.
    type: str
  api_token_secret:
    description: The token's secret, from E(PROXMOX_TOKEN_SECRET) if not given.
    type: str
  validate_certs:
    description: Whether to verify the API's certificate, from E(PROXMOX_VALIDATE_CERTS) if not given.
    type: bool
    default: true
  ca_path:
    description: The CA certificate to trust, on the target or on the controller, from E(PROXMOX_CA_PATH) if not given.
    type: str
  api_timeout:
    description: Seconds for one API request, from E(PROXMOX_API_TIMEOUT) if not given.
    type: raw
    default: 5
"""
