"""Imported while torch.compile traces a call, and not before, as the compiler takes seconds to load."""

import torch

from ._torch import call

# Dynamo then runs `call` on fake tensors, under any active transforms, instead of tracing its bytecode.
torch.compiler.allow_in_graph(call)
