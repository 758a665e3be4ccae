"""What the dispatcher says of the wheel's ops."""

from __future__ import annotations

import re
from typing import Any

import torch

from ..import_tracker import TRACKER
from .calls import find_op
from .guessing import is_out, takes_path

REGISTRATION = re.compile(r"^(\w+)(?:\[alias\])?: (?:.*?registered at (.*?:\d+))?", re.MULTILINE)
NOT_KEYS = ("name", "schema", "debug")


def describe(also: list[str]) -> dict[str, Any]:
    TRACKER.settle()
    dangling = set(re.findall(r"^name: (.+)", "\n".join(_dangling()), re.MULTILINE))
    alive = set(torch._C._dispatch_get_all_op_names())
    names = sorted(alive & {*TRACKER.ops, *also})
    fallback = torch._C._dispatch_has_backend_fallback(torch._C.DispatchKey.PrivateUse1)
    return {"ops": [_facts(name, name in dangling) for name in names], "fallback": fallback}


def _dangling() -> list[str]:
    return list(torch._C._dispatch_find_dangling_impls())


def _facts(name: str, dangling: bool) -> dict[str, Any]:
    registrations = REGISTRATION.findall(torch._C._dispatch_dump(name))
    backend = torch._C._get_privateuse1_backend_name().upper()
    facts = {
        "name": name,
        "member": TRACKER.ops.get(name),
        "kernels": {
            "PrivateUse1" if key == backend else key: place
            for key, place in registrations
            if key not in NOT_KEYS
        },
    }
    if dangling:
        return facts
    schema = find_op(name)._schema
    return {
        **facts,
        "schema": str(schema),
        "takes_tensors": any("Tensor" in str(item.type) for item in schema.arguments),
        "takes_path": takes_path(schema),
        "functional": functional_form(name),
    }


def functional_form(name: str) -> str | None:
    """The op that returns what this one writes to `out`: `f` for `f.out` or `f_out`."""
    arguments = find_op(name)._schema.arguments
    inputs = [(item.name, str(item.type)) for item in arguments if not is_out(item)]
    if len(inputs) == len(arguments):
        return None
    base = name.partition(".")[0]
    for packet in dict.fromkeys((base, re.sub(r"_out$", "", base))):
        for schema in torch._C._jit_get_schemas_for_operator(packet):
            same_inputs = [(item.name, str(item.type)) for item in schema.arguments] == inputs
            if same_inputs and len(schema.returns) == len(arguments) - len(inputs):
                return f"{packet}.{schema.overload_name}".rstrip(".")
    return None
