"""Make a case's code into a short script that can be pasted and run."""

import re
from collections import Counter
from collections.abc import Sequence

HELPER_MODULES = ("base64", "copy", "ctypes", "subprocess", "sysconfig")
RECORDED_TENSOR = re.compile(
    r"torch\.tensor\((?:\[[^\]\n]*\]|list\(base64[^)]*\)\)), dtype=[\w.]+\)\.reshape\([^)]*\)"
    r"|torch\.empty\([^)]*\)\.uniform_\([^)]*\)\.to\([\w.]+\)"
)
STAND_IN = "# Random values stand in for recorded tensors that are too large to print."


def script(imports: Sequence[str], code: str) -> str:
    # `import a.b` makes `import a` redundant.
    lines = [line for line in imports if not any(x.startswith(f"{line}.") for x in imports)]
    lines += [STAND_IN] if ".uniform_(" in code else []
    repeated = [text for text, times in Counter(RECORDED_TENSOR.findall(code)).items() if times > 1]
    for number, text in enumerate(repeated):
        lines.append(f"recorded{number} = {text}")
        code = code.replace(text, f"recorded{number}.clone()")
    body = "\n".join([*dict.fromkeys(lines), code])
    used = [name for name in HELPER_MODULES if re.search(rf"(?<![\w.]){name}\.", body)]
    return f"import {', '.join(used)}\n{body}" if used else body
