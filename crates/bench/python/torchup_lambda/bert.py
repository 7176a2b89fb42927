"""BERT, which learns where in a passage the answer to a question starts and ends. The throughput is in sequences.

As in Lambda's model, the hidden states are [position, batch, width], and attention is a series of separate kernels.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from . import Arithmetic, Batch, Workload
from .optimisers import BertAdam, decay_groups

DROPOUT = 0.1
NORM_EPSILON = 1e-12
MAX_POSITIONS = 512
WEIGHT_DECAY = 0.01
# Adding this to a score makes the softmax ignore it, and it still fits in fp16.
PADDING_SCORE = -10000.0


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    heads: int
    # BERT's 30,522 tokens are rounded up to a multiple of eight.
    vocabulary: int = 30528
    sequence_length: int = 384


BASE = Config(layers=12, width=768, heads=12)
LARGE = Config(layers=24, width=1024, heads=16)
TINY_BASE = Config(layers=2, width=24, heads=3, vocabulary=128, sequence_length=16)
TINY_LARGE = Config(layers=3, width=32, heads=4, vocabulary=128, sequence_length=16)


class SelfAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.head_width = config.width // config.heads
        self.query = nn.Linear(config.width, config.width)
        self.key = nn.Linear(config.width, config.width)
        self.value = nn.Linear(config.width, config.width)
        self.output = nn.Linear(config.width, config.width)

    def split_heads(self, states: torch.Tensor) -> torch.Tensor:
        """Returns a view as [batch * heads, position, head width]. Having the position first saves a copy here."""
        return states.view(len(states), -1, self.head_width).transpose(0, 1)

    def forward(self, states: torch.Tensor, padding_scores: torch.Tensor) -> torch.Tensor:
        length, batch_size, width = states.shape
        queries = self.split_heads(self.query(states))
        keys = self.split_heads(self.key(states))
        values = self.split_heads(self.value(states))

        # Each line replaces `scores`, so that the previous one, which is large, can be freed.
        scores = torch.bmm(queries, keys.transpose(1, 2)).view(batch_size, self.heads, length, length)
        scores = scores / math.sqrt(self.head_width)
        scores = scores + padding_scores
        scores = scores.softmax(dim=-1)
        scores = functional.dropout(scores, DROPOUT, self.training)

        mixed = torch.bmm(scores.view(-1, length, length), values)
        mixed = mixed.transpose(0, 1).reshape(length, batch_size, width)
        result: torch.Tensor = self.output(mixed)
        return result


class EncoderLayer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention = SelfAttention(config)
        self.attention_norm = nn.LayerNorm(config.width, NORM_EPSILON)
        self.feed_forward = nn.Sequential(
            nn.Linear(config.width, 4 * config.width),
            nn.GELU(approximate="tanh"),
            nn.Linear(4 * config.width, config.width),
        )
        self.feed_forward_norm = nn.LayerNorm(config.width, NORM_EPSILON)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, states: torch.Tensor, padding_scores: torch.Tensor) -> torch.Tensor:
        states = self.attention_norm(self.dropout(self.attention(states, padding_scores)) + states)
        result: torch.Tensor = self.feed_forward_norm(self.dropout(self.feed_forward(states)) + states)
        return result


class Bert(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(config.vocabulary, config.width)
        self.position_embedding = nn.Embedding(MAX_POSITIONS, config.width)
        self.segment_embedding = nn.Embedding(2, config.width)
        self.embedding_norm = nn.LayerNorm(config.width, NORM_EPSILON)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.layers))
        # Question answering has no use for the pooler. It is frozen so that DDP does not wait for its gradients.
        self.pooler = nn.Linear(config.width, config.width).requires_grad_(False)
        self.answer_head = nn.Linear(config.width, 2)

        for module in self.modules():
            if isinstance(module, (nn.Linear, nn.Embedding)):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def embed(self, tokens: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        states = self.token_embedding(tokens) + self.position_embedding(positions) + self.segment_embedding(segments)
        states = functional.dropout(self.embedding_norm(states), DROPOUT, self.training)
        return states.transpose(0, 1).contiguous()

    def forward(
        self,
        tokens: torch.Tensor,
        segments: torch.Tensor,
        is_padding: torch.Tensor,
        answer_starts: torch.Tensor,
        answer_ends: torch.Tensor,
    ) -> torch.Tensor:
        states = self.embed(tokens, segments)
        padding_scores = is_padding[:, None, None, :].to(states.dtype) * PADDING_SCORE
        for layer in self.layers:
            states = layer(states, padding_scores)
        logits = self.answer_head(states.transpose(0, 1).contiguous()).float()
        start_loss = functional.cross_entropy(logits[:, :, 0], answer_starts)
        end_loss = functional.cross_entropy(logits[:, :, 1], answer_ends)
        return (start_loss + end_loss) / 2


def make_batches(config: Config, batch_size: int, device: torch.device) -> list[Batch]:
    # Every sequence is padded to the full length, so the true lengths do not change the work.
    length = config.sequence_length
    true_lengths = torch.randint(length // 4, 2 * length // 3, (batch_size, 1))
    positions = torch.arange(length)
    is_padding = positions >= true_lengths
    tokens = torch.randint(1, config.vocabulary, (batch_size, length)).masked_fill(is_padding, 0)
    # The question is segment 0, and the passage after it is segment 1.
    segments = ((positions >= length // 16) & ~is_padding).long()
    answer_starts = torch.randint(length // 16, length // 4 - 1, (batch_size,))
    return [Batch([tokens, segments, is_padding, answer_starts, answer_starts + 1], items=batch_size)]


def load(batch: Batch, device: torch.device) -> list[torch.Tensor]:
    """Gathers the batch row by row. Lambda's loader has no workers, so it does this while the clock runs."""
    rows = TensorDataset(*batch.tensors)
    tensors = next(iter(DataLoader(rows, batch_size=len(rows))))
    return [tensor.to(device) for tensor in tensors]


def clip_gradients(weights: list[torch.Tensor]) -> float:
    # Lambda's clipping reads the norm on the host. The optimiser's Python therefore cannot overlap the backward pass.
    return torch.nn.utils.clip_grad_norm_(weights, max_norm=1.0).item()


def make_fp32_optimiser(weights: list[torch.Tensor]) -> torch.optim.Optimizer:
    return BertAdam(decay_groups(weights, WEIGHT_DECAY))


def make_fp16_optimiser(weights: list[torch.Tensor]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(decay_groups(weights, WEIGHT_DECAY), fused=weights[0].is_cuda)


def build(config: Config, precision: str) -> Workload:
    return Workload(
        model=Bert(config),
        arithmetic=Arithmetic.HALF_MODEL if precision == "fp16" else Arithmetic.FP32,
        make_batches=functools.partial(make_batches, config),
        make_optimiser=make_fp16_optimiser if precision == "fp16" else make_fp32_optimiser,
        load=load,
        clip_gradients=clip_gradients,
        min_timed_steps=20,
    )


def build_base(precision: str, tiny: bool) -> Workload:
    return build(TINY_BASE if tiny else BASE, precision)


def build_large(precision: str, tiny: bool) -> Workload:
    return build(TINY_LARGE if tiny else LARGE, precision)
