"""What the dispatcher says of the wheel's ops."""

from __future__ import annotations

import re

import torch

from ..import_tracker import TRACKER
from ..messages import ListOps, Op
from ..protocol import handles
from . import sharding_rules
from .calls import find_op
from .schemas import is_out, takes_path

REGISTRATION = re.compile(r"^(\w+)(?:\[alias\])?: (?:.*?registered at (.*?:\d+))?", re.MULTILINE)
NOT_KEYS = ("name", "schema", "debug")


@handles(ListOps)
def describe(request: ListOps) -> tuple[tuple[Op, ...], bool]:
    TRACKER.settle()
    rules = sharding_rules.discover() if request.sharding else {}
    strays = "\n".join(torch._C._dispatch_find_dangling_impls())
    dangling = set(re.findall(r"^name: (.+)", strays, re.MULTILINE))
    alive = set(torch._C._dispatch_get_all_op_names())
    aten = (name for name in alive if request.aten and name.startswith("aten::"))
    names = sorted(alive & {*TRACKER.ops, *rules, *request.also, *aten})
    fallback = torch._C._dispatch_has_backend_fallback(torch._C.DispatchKey.PrivateUse1)
    return tuple(_op(name, rules.get(name), name in dangling) for name in names), fallback


def _op(name: str, sharding_member: str | None, is_dangling: bool) -> Op:
    registrations = REGISTRATION.findall(torch._C._dispatch_dump(name))
    backend = torch._C._get_privateuse1_backend_name().upper()
    keys = {"PrivateUse1" if key == backend else key: place for key, place in registrations}
    kernels = {key: place for key, place in keys.items() if key not in NOT_KEYS}
    known = name, TRACKER.ops.get(name), sharding_member, kernels
    if is_dangling:
        return Op(*known)
    schema = find_op(name)._schema
    types = " ".join(str(item.type) for item in schema.arguments)
    about = "Tensor" in types, takes_path(schema), functional_form(name), "Device" in types
    return Op(*known, str(schema), *about, has_fake(name), tuple(x.name for x in schema.arguments))


def has_fake(name: str) -> bool:
    """Whether its author gave it a fake or meta kernel. `custom_op` always adds one that raises."""
    definition = getattr(torch._library.custom_ops, "OPDEFS", {}).get(name)
    if definition and definition._abstract_fn is None:
        return False
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, "Meta"))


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
