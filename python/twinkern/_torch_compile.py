"""Imported while torch.compile traces a call, and not before, as the compiler takes seconds to load."""

import torch

from ._torch import call

# It is then run on fake tensors under whatever transforms are active, rather than read.
torch.compiler.allow_in_graph(call)
