---
argument_specs:
  main:
    short_description: Check the variables and choose the containers
    description: The other roles begin with it. Its variables say which containers and cards are meant, and how
      they are reached. In every role, a variable that takes seconds also takes a duration such as V(10m).
    # ./dev docs writes the rest from plugins/plugin_utils/_input/roles.py. Make your change there.
    options:
      vmid:
        description: On a node, its containers. Give one id or unique name, a list, a text such as V(200,201),
          or V(all).
        type: raw
      gpu_reset_match_tags:
        description: Leave out containers that have none of these Proxmox tags.
        type: list
        elements: str
      gpu_reset_match_names:
        description: Leave out containers whose name fits none of these shell patterns.
        type: list
        elements: str
      gpu_reset_api_host:
        description: The host of the Proxmox API. With no credentials at all, the module acts as C(root@pam)
          through C(pvesh). Incomplete credentials are refused. If it is not given, it is read from the controller's
          E(PROXMOX_HOST).
        type: str
      gpu_reset_api_port:
        description: The API's port. If it is not given, it is read from the controller's E(PROXMOX_PORT).
        type: int
        default: 8006
      gpu_reset_api_user:
        description: The user with its realm, by default C(root@pam). If it is not given, it is read from
          the controller's E(PROXMOX_USER).
        type: str
      gpu_reset_api_password:
        description: The user's password. It wins over a token. If it is not given, it is read from the controller's
          E(PROXMOX_PASSWORD).
        type: str
        no_log: true
      gpu_reset_api_otp:
        description: A one-time password to go with C(gpu_reset_api_password). If it is not given, it is read
          from the controller's E(PROXMOX_OTP).
        type: str
        no_log: true
      gpu_reset_api_token_id:
        description: The token's name, or its whole C(user@realm!name). If it is not given, it is read from
          the controller's E(PROXMOX_TOKEN_ID).
        type: str
      gpu_reset_api_token_secret:
        description: The token's secret. If it is not given, it is read from the controller's E(PROXMOX_TOKEN_SECRET).
        type: str
        no_log: true
      gpu_reset_validate_certs:
        description: Whether to verify the API's certificate. If it is not given, it is read from the controller's
          E(PROXMOX_VALIDATE_CERTS).
        type: bool
        default: true
      gpu_reset_ca_path:
        description: The CA certificate to trust, on the target or on the controller. If it is not given,
          it is read from the controller's E(PROXMOX_CA_PATH).
        type: str
      gpu_reset_api_timeout:
        description: Seconds for one API request. If it is not given, it is read from the controller's E(PROXMOX_API_TIMEOUT).
        type: raw
        default: 5
      gpu_reset_gpus:
        description: Only these of the container's cards, by the node's index, a range such as V(1-7), or
          UUID. By default, all its cards are meant.
        type: raw
      gpu_reset_nvml_timeout:
        description: Seconds after which NVML counts as hanging.
        type: raw
        default: 30
      gpu_reset_keep:
        description: Jobs to leave running. Each item is a text in the job's command line, a notebook's name,
          V(user:NAME), V(unit:NAME), V(container:VMID) or V(container:node). If nothing else holds the cards,
          the result is ready with the reason V(kept). An item that matches nothing is refused, unless it
          is written V(optional:ITEM).
        type: raw
      gpu_reset_only:
        description: The only jobs to end, named as in C(gpu_reset_keep) but never by container. All other
          live jobs count as kept. Leftovers of dead jobs are ended in any case.
        type: raw
      gpu_reset_tolerance_mib:
        description: The MiB that a driver may keep on a card that no process holds. At most 256.
        type: int
        default: 4
      gpu_reset_hung_after:
        description: A job that has been stalled for this many seconds is hung.
        type: raw
        default: 600
      gpu_reset_idle_after:
        description: Seconds for which a job may send its cards no work before the status says so. If it has
          done no other work for as long, the watchdog and a reset with V(end_idle) end it.
        type: raw
        default: 1800
      gpu_reset_stacks:
        description: Read each job's Python stacks with py-spy. Without them, fewer jobs can be shown to be
          hung.
        type: bool
        default: true
      gpu_reset_py_spy:
        description: The path of py-spy for the node's architecture, on the controller or on the node. By
          default, any py-spy that is installed on one of them is used.
        type: str
      gpu_reset_via:
        description: How a container of the inventory is reached. V(node) is as root on its node, and V(container)
          is from inside. V(auto) is from inside only if there are credentials and the node is not in the
          inventory. With V(host), the inventory host itself has the cards, as a VM or a machine without Proxmox.
        type: str
        choices: [auto, node, container, host]
        default: auto
      gpu_reset_node:
        description: For a container of the inventory, the host by which its node is reached, if that is not
          named like C(proxmox_node).
        type: str
      gpu_reset_confirm:
        description: The number of containers in which live jobs are to be ended. It is needed if that is
          more than one. Under C(serial) or C(free) in a play of your own, it is a ceiling, and is needed
          for one container too.
        type: int
      gpu_reset_canary:
        description: The nodes in the first batch of C(reset_fleet.yml), as a number or a share such as V(5%).
          V(0) means no canary.
        type: raw
        default: 1
      gpu_reset_batch:
        description: The nodes in each later batch, as a number or a share such as V(25%).
        type: raw
        default: 32
      gpu_reset_max_fail_percent:
        description: No further batch starts once more than this share of the containers tried so far has
          failed.
        type: raw
        default: 25
