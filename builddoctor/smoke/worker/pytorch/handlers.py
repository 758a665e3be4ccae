"""Sets torch up for cases, and imports the modules that handle them."""

import torch

from . import core, hardware, inner_calls, operators, opinfo, variations
from .guesses import search

__all__ = ["core", "hardware", "inner_calls", "operators", "opinfo", "search", "variations"]

# cuDNN's default of TF32 keeps 10 bits of each input, which no CPU result would agree with.
torch.backends.cudnn.allow_tf32 = False
