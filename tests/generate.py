"""Write the files that follow from the declared options. With --check, fail if one of them has drifted."""

import re
import sys
from pathlib import Path

import reference
import yaml
from ansible_collections.cleanslate.gpu.plugins.module_utils._request import options
from ansible_collections.cleanslate.gpu.plugins.plugin_utils._input.roles import ROLE_DEFAULTS, ROLES, variable_of

PROJECT = Path(__file__).resolve().parents[1]
ORIGIN = "# ./dev docs writes {what} from {source}. Make your change there."
OPTIONS_FILE = "plugins/module_utils/_request/options.py"
ROLES_FILE = "plugins/plugin_utils/_input/roles.py"
VMID = "On a node, its containers. Give one id or unique name, a list, a text such as V(200,201), or V(all)."


class Dumper(yaml.SafeDumper):
    """Writes lists on one line and never an alias, as a person would."""

    def ignore_aliases(self, data):
        return True

    def represent_list(self, data):
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)

    def represent_str(self, data):
        return self.represent_scalar("tag:yaml.org,2002:str", data, style='"' if data.startswith("{{") else None)


Dumper.add_representer(list, Dumper.represent_list)
Dumper.add_representer(str, Dumper.represent_str)


def dumped(value):
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, width=100)


def documented(option, description):
    """Return what a module's and a role's documentation both say about an option."""
    spec = option.argument_spec()
    shown = {key: spec[key] for key in ("type", "elements", "choices", "default", "required") if key in spec}
    return {"description": description, **shown}


def module_option(option, path=()):
    """Return the documentation of an option. `path` names the options that it lies within."""
    description = option.description.replace("O(", "O(" + "".join(f"{name}." for name in path))
    if option.environment:
        description += f" If it is not given, it is read from E({option.environment})."
    entry = documented(option, description)
    if option.added and not path:
        entry["version_added"] = option.added
    return entry


def module_options(group, path=()):
    entries = {name: module_option(option, path) for name, option in group.items()}
    for name, option in group.items():
        if option.suboptions:
            entries[name]["suboptions"] = module_options(option.suboptions, (*path, name))
    return entries


def fragments():
    groups = {name: group for name, group in vars(options).items() if isinstance(group, dict) and name[0] != "_"}
    texts = [f'    {name} = r"""\n{dumped({"options": module_options(group)})}"""\n' for name, group in groups.items()]
    head = [
        "# SPDX-License-Identifier: GPL-3.0-or-later",
        ORIGIN.format(what="this file", source=OPTIONS_FILE),
        "from __future__ import annotations\n\n",
        "class ModuleDocFragment:\n",
    ]
    return "\n".join(head) + "\n".join(texts)


def role_option(setting, option):
    prefix = "launch_" if setting.startswith("launch_") else ""
    description = re.sub(r"O\((\w+)\)", lambda match: f"C({variable_of(prefix + match[1])})", option.description)
    if option.environment:
        description += f" If it is not given, it is read from the controller's E({option.environment})."
    entry = documented(option, f"{description} {option.in_playbooks}".strip())
    if option.default is None:  # Ansible allows no choices for a variable whose default is null
        entry.pop("choices", None)
    if option.no_log and option.environment:
        entry["no_log"] = True
    return entry


def argument_specs(role, path):
    """Return the role's argument specs, with the lines that describe the role itself left as they are."""
    own_lines = re.split(r"^    (?:# .*\n    )?options:$", path.read_text(), flags=re.MULTILINE)[0]
    variables = {"vmid": {"description": VMID, "type": "raw"}} if role == "gpu_targets" else {}
    variables.update({variable_of(setting): role_option(setting, option) for setting, option in ROLES[role].items()})
    lines = [ORIGIN.format(what="the rest", source=ROLES_FILE), *dumped({"options": variables}).splitlines()]
    return own_lines + "".join(f"    {line}\n" for line in lines)


def defaults(role):
    values = {variable_of(setting): ROLE_DEFAULTS[setting] for setting in ROLES[role]}
    origin = ORIGIN.format(what="this file", source=ROLES_FILE)
    return f"---\n{origin}\n# docs/reference.md describes each variable.\n{dumped(values)}"


def generated_files():
    yield PROJECT / "plugins/doc_fragments/_options.py", fragments()
    for role in ROLES:
        specs = PROJECT / f"roles/{role}/meta/argument_specs.yml"
        yield specs, argument_specs(role, specs)
        yield PROJECT / f"roles/{role}/defaults/main.yml", defaults(role)
    # The page comes last, because ansible-doc reads the files above for it.
    yield PROJECT / "docs/reference.md", reference.page()


if __name__ == "__main__":
    for generated, text in generated_files():
        if "--check" not in sys.argv:
            generated.write_text(text)
        elif generated.read_text() != text:
            sys.exit(f"{generated.relative_to(PROJECT)} has drifted: run ./dev docs")
