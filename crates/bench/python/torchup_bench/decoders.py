"""A dense Llama and a Mixtral, each on rows of packed documents."""

import functools
import importlib
import importlib.util
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from . import Workload

# Each row of 2048 tokens holds documents of these lengths.
DOCUMENTS = [1024, 512, 384, 128]
TINY_DOCUMENTS = [10, 6]
DENSE = {"hidden_size": 1536, "intermediate_size": 4096, "num_hidden_layers": 16, "num_attention_heads": 12}
SPARSE = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 12, "num_attention_heads": 8}
TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
VOCABULARY = 32000


def compute_dtype(tensor: torch.Tensor) -> torch.dtype:
    """Returns the type that autocast would multiply this tensor in."""
    kind = tensor.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else tensor.dtype


def is_ampere_or_later(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) >= (8, 0)


def causal_varlen(device: torch.device) -> "Callable[..., torch.Tensor] | None":
    """Returns torch's causal attention for sequences of varying length, if this torch and this GPU have it."""
    module = "torch.nn.attention.varlen"
    if not is_ampere_or_later(device) or importlib.util.find_spec(module) is None:
        return None
    kernel = importlib.import_module(module).varlen_attn
    # torch 2.11 replaced the argument `is_causal` with `window_size`.
    if "window_size" in inspect.signature(kernel).parameters:
        return functools.partial(kernel, window_size=(-1, 0))
    return functools.partial(kernel, is_causal=True)


def packed_attention(documents: list[int], device: torch.device) -> Callable[..., tuple[torch.Tensor, None]]:
    """Returns an attention function for transformers that keeps documents apart without making a mask."""
    varlen = causal_varlen(device)

    def attend(
        _: nn.Module,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        *_mask: object,
        offsets: torch.Tensor,
        **_rest: object,
    ) -> tuple[torch.Tensor, None]:
        dtype = compute_dtype(q)
        rows, heads, length, width = q.shape
        if varlen is not None and dtype != torch.float32:
            flat = [part.transpose(1, 2).reshape(rows * length, heads, width).to(dtype) for part in (q, k, v)]
            longest = max(documents)
            attended = varlen(*flat, offsets, offsets, longest, longest)
            return attended.view(rows, length, heads, width), None
        # Without that kernel, each document is attended to by itself.
        parts = zip(*(part.to(dtype).split(documents, 2) for part in (q, k, v)))
        outputs = [F.scaled_dot_product_attention(query, key, value, is_causal=True) for query, key, value in parts]
        return torch.cat([output.transpose(1, 2) for output in outputs], 1), None

    return attend


class GroupedExperts(nn.Module):
    """Runs Mixtral's experts on grouped GEMM. Those of transformers would ignore autocast, and multiply in fp32."""

    def __init__(self, experts: Any) -> None:
        super().__init__()
        self.gate_up = experts.gate_up_proj
        self.down = experts.down_proj
        self.is_grouped = hasattr(F, "grouped_mm") and (self.down.is_cpu or is_ampere_or_later(self.down.device))

    def multiply(self, tokens: torch.Tensor, weights: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        """Multiplies each expert's tokens by its weights. `tokens` is sorted by expert, and `ends` divides it."""
        weights = weights.to(tokens.dtype).transpose(1, 2)
        if self.is_grouped and (tokens.dtype == torch.bfloat16 or not torch.compiler.is_compiling()):
            return F.grouped_mm(tokens, weights, offs=ends)
        return torch.cat([part @ weight for part, weight in zip(tokens.tensor_split(ends[:-1].tolist()), weights)])

    def forward(self, tokens: torch.Tensor, choices: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        """Sends each token to the experts in its row of `choices`, and sums their outputs weighted by `shares`."""
        dtype = compute_dtype(tokens)
        per_token = choices.shape[1]
        experts, order = choices.flatten().sort()
        expert_ids = torch.arange(len(self.down), device=tokens.device)
        ends = torch.searchsorted(experts, expert_ids, right=True, out_int32=True)
        routed = tokens.to(dtype).index_select(0, order // per_token)
        gate, up = self.multiply(routed, self.gate_up, ends).chunk(2, -1)
        outputs = self.multiply(F.silu(gate) * up, self.down, ends).index_select(0, order.argsort())
        return (outputs.view(-1, per_token, tokens.shape[1]) * shares.to(dtype)[..., None]).sum(1)


def decoder(
    transformers: Any, is_sparse: bool, device: torch.device, is_tiny: bool, optimiser: Callable[[nn.Module], Any]
) -> Workload:
    documents = TINY_DOCUMENTS if is_tiny else DOCUMENTS
    if is_tiny:
        shape = TINY
    elif is_sparse:
        shape = SPARSE
    else:
        shape = DENSE
    transformers.AttentionInterface.register("packed", packed_attention(documents, device))
    vocabulary = 64 if is_tiny else VOCABULARY
    settings = {"num_key_value_heads": shape["num_attention_heads"], "vocab_size": vocabulary, **shape}
    if is_sparse:
        model = transformers.MixtralForCausalLM(transformers.MixtralConfig(use_cache=False, **settings, **EXPERTS))
        for layer in model.model.layers:
            layer.mlp.experts = GroupedExperts(layer.mlp.experts)
    else:
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(use_cache=False, **settings))
    model.config._attn_implementation = "packed"

    def batch(size: int) -> dict[str, torch.Tensor]:
        tokens = torch.randint(vocabulary, (size, sum(documents)), device=device)
        positions = torch.cat([torch.arange(length, device=device) for length in documents])
        offsets = torch.tensor([0, *itertools.accumulate(documents * size)], device=device, dtype=torch.int32)
        # A document's first token is not predicted from the end of the document before it.
        labels = tokens.masked_fill(positions == 0, -100)
        return {"input_ids": tokens, "position_ids": positions[None], "labels": labels, "offsets": offsets}

    # A weight costs six operations for each token that uses it. The experts' weights are those with three dimensions.
    active_share = EXPERTS["num_experts_per_tok"] / EXPERTS["num_local_experts"]
    matrices = [weight for name, weight in model.named_parameters() if weight.dim() > 1 and "embed" not in name]
    weights = sum(weight.numel() * (active_share if weight.dim() == 3 else 1) for weight in matrices)
    attention = 6 * shape["num_hidden_layers"] * shape["hidden_size"] * sum(length**2 for length in documents)
    flops = 6 * weights * sum(documents) + attention
    return Workload(model, batch, lambda: optimiser(model), sum(documents), flops)
