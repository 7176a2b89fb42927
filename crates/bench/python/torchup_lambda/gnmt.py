"""GNMT, which translates with stacks of LSTMs. The throughput is in source and target tokens, without the padding.

Sentences are [position, batch], and hidden states are [position, batch, width].
"""

from __future__ import annotations

import functools
import math
import random
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from . import Arithmetic, Batch, Workload

PADDING = 0
DROPOUT = 0.2
LABEL_SMOOTHING = 0.1
INITIAL_WEIGHT_RANGE = 0.1
PEAK_RATE = 2e-3
STEPS_TO_PEAK_RATE = 200


@dataclass(frozen=True)
class Bucket:
    """Pairs of sentences with similar lengths. Each batch comes from one bucket, which keeps the padding short."""

    # These bound the longer sentence of a pair, with its start and end marks.
    min_length: int
    max_length: int
    # On average a pair counts as this many tokens: its source, and its target without the start mark.
    counted_tokens: float
    # The bucket has this many of the batches in one cycle.
    batches: int


# These describe the English-German pairs of News Commentary v11, on which Lambda trains.
BUCKETS = (
    Bucket(7, 9, counted_tokens=13.5, batches=1),
    Bucket(10, 19, counted_tokens=27.2, batches=8),
    Bucket(20, 29, counted_tokens=45.1, batches=10),
    Bucket(30, 39, counted_tokens=62.9, batches=8),
    Bucket(40, 50, counted_tokens=81.7, batches=5),
)


@dataclass(frozen=True)
class Config:
    vocabulary: int = 31794
    width: int = 1024
    buckets: tuple[Bucket, ...] = BUCKETS


TINY = Config(
    vocabulary=50,
    width=16,
    buckets=(Bucket(4, 6, counted_tokens=8.0, batches=2), Bucket(7, 9, counted_tokens=13.5, batches=1)),
)


class Encoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.two_way_lstm = nn.LSTM(width, width, bidirectional=True)
        self.merging_lstm = nn.LSTM(2 * width, width)
        self.residual_lstms = nn.ModuleList(nn.LSTM(width, width) for _ in range(2))
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, embedded: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        # Packing lets the backward direction start at each sentence's own end.
        packed = pack_padded_sequence(self.dropout(embedded), lengths.cpu())
        both_ways, _ = pad_packed_sequence(self.two_way_lstm(packed)[0])
        states: torch.Tensor = self.merging_lstm(self.dropout(both_ways))[0]
        for lstm in self.residual_lstms:
            states = states + lstm(self.dropout(states))[0]
        return states


class AdditiveAttention(nn.Module):
    """Bahdanau's attention, with a scoring vector whose length is learnt apart from its direction."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.bias = nn.Parameter(torch.empty(width))
        self.direction = nn.Parameter(torch.empty(width))
        self.gain = nn.Parameter(torch.empty(1))

    def forward(self, target: torch.Tensor, source: torch.Tensor, source_lengths: torch.Tensor) -> torch.Tensor:
        """Returns a weighted mean of the source's states for each position of the target."""
        source = source.transpose(0, 1)
        queries = self.query(target.transpose(0, 1))
        keys = self.key(source)
        # This tensor is [batch, target position, source position, width], and takes several gigabytes.
        pairs = torch.tanh(queries[:, :, None, :] + keys[:, None, :, :] + self.bias)
        scores = pairs @ (self.gain * self.direction / self.direction.norm())

        is_padding = torch.arange(source.shape[1], device=source.device) >= source_lengths[:, None, None]
        scores = scores.masked_fill(is_padding, -math.inf)
        return torch.bmm(scores.softmax(dim=-1), source).transpose(0, 1)


class Decoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_lstm = nn.LSTM(width, width)
        self.attention = AdditiveAttention(width)
        self.context_lstms = nn.ModuleList(nn.LSTM(2 * width, width) for _ in range(3))
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, embedded: torch.Tensor, source: torch.Tensor, source_lengths: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.query_lstm(self.dropout(embedded))[0]
        context = self.attention(states, source, source_lengths)
        for index, lstm in enumerate(self.context_lstms):
            output, _ = lstm(self.dropout(torch.cat([states, context], dim=2)))
            # The first of these layers has no residual connection.
            states = output if index == 0 else states + output
        return states


class GNMT(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width, padding_idx=PADDING)
        self.encoder = Encoder(width)
        self.decoder = Decoder(width)
        self.classifier = nn.Linear(width, vocabulary)

        for weight in self.parameters():
            nn.init.uniform_(weight, -INITIAL_WEIGHT_RANGE, INITIAL_WEIGHT_RANGE)
        nn.init.constant_(self.decoder.attention.gain, 1 / math.sqrt(width))

    def forward(self, source: torch.Tensor, source_lengths: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        encoded = self.encoder(self.embedding(source), source_lengths)
        # The decoder reads each token of the target, and predicts the next.
        decoded = self.decoder(self.embedding(target[:-1]), encoded, source_lengths)
        total_loss = smoothed_cross_entropy(self.classifier(decoded).flatten(0, 1), target[1:].flatten())
        return total_loss / source.shape[1]


def smoothed_cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Sums the loss over the real tokens. It is written out so as to pass over the logits as often as Lambda's does."""
    log_probabilities = functional.log_softmax(logits, dim=1, dtype=torch.float32)
    of_label = log_probabilities.gather(1, labels[:, None])[:, 0]
    of_any_token = log_probabilities.mean(dim=1)
    smoothed = (1 - LABEL_SMOOTHING) * of_label + LABEL_SMOOTHING * of_any_token
    return -smoothed[labels != PADDING].sum()


def draw_lengths(bucket: Bucket, batch_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the lengths of the sources and of their targets. The longest source is first, as packing requires."""
    longer = torch.randint(bucket.min_length, bucket.max_length + 1, (batch_size,))
    # The other sentence is shorter by as much, on average, as gives the bucket its count of tokens.
    mean_difference = bucket.min_length + bucket.max_length - 1 - bucket.counted_tokens
    differences = 2 * mean_difference * torch.rand(batch_size)
    # Adding a random fraction before rounding down keeps the mean as it is.
    shorter = longer - (differences + torch.rand(batch_size)).long()

    source_is_longer = torch.rand(batch_size) < 0.5
    source_lengths, order = torch.where(source_is_longer, longer, shorter).sort(descending=True)
    target_lengths = torch.where(source_is_longer, shorter, longer)[order]
    return source_lengths, target_lengths


def draw_sentences(lengths: torch.Tensor, vocabulary: int) -> torch.Tensor:
    longest = int(lengths.max())
    # This makes low numbers far more frequent than high ones, as a few words are in real text.
    tokens = torch.pow(vocabulary - 1, torch.rand(longest, len(lengths))).long()
    return tokens.masked_fill(torch.arange(longest)[:, None] >= lengths, PADDING)


def schedule(buckets: tuple[Bucket, ...]) -> list[Bucket]:
    """Returns the bucket of each step in a cycle, which is the same on every rank and in every run.

    It starts with one step of each bucket, for the warm-up. The longest is first, so that the others reuse its memory.
    """
    rest = []
    for bucket in buckets:
        rest += [bucket] * (bucket.batches - 1)
    random.Random(0).shuffle(rest)
    return [*reversed(buckets), *rest]


def make_batches(buckets: tuple[Bucket, ...], vocabulary: int, batch_size: int, device: torch.device) -> list[Batch]:
    # A bucket's steps all use one batch, so that a step which something else has slowed down can be told from the rest.
    batches = {}
    for bucket in buckets:
        source_lengths, target_lengths = draw_lengths(bucket, batch_size)
        source = draw_sentences(source_lengths, vocabulary)
        target = draw_sentences(target_lengths, vocabulary)
        items = int(source_lengths.sum() + (target_lengths - 1).sum())
        batches[bucket] = Batch([source, source_lengths, target, target_lengths], items)
    return [batches[bucket] for bucket in schedule(buckets)]


def load(batch: Batch, device: torch.device) -> list[torch.Tensor]:
    """Copies a batch to the device, and counts its tokens in the way that Lambda's timed step does."""
    source, source_lengths, target, target_lengths = batch.tensors
    source_lengths = source_lengths.to(device)
    inputs = [source.to(device), source_lengths, target.to(device)]
    # Python's `sum` adds one sentence at a time, and for the source each addition is a kernel. With over a thousand
    # sentences this is a noticeable part of Lambda's step, so a figure without it could not be compared with theirs.
    counted_tokens = int(sum(target_lengths - 1)) + int(sum(source_lengths))
    if counted_tokens != batch.items:
        raise RuntimeError(f"the device counted {counted_tokens} tokens in a batch of {batch.items}")
    return inputs


def learning_rate(step: int) -> float:
    """The rate rises exponentially from a hundredth of its peak."""
    remaining = max(1 - step / STEPS_TO_PEAK_RATE, 0.0)
    return PEAK_RATE * math.pow(0.01, remaining)


def build(precision: str, tiny: bool) -> Workload:
    config = TINY if tiny else Config()
    vocabulary = config.vocabulary
    if precision == "fp16":
        # Tensor cores are fastest when every dimension is a multiple of eight.
        vocabulary = math.ceil(vocabulary / 8) * 8
    return Workload(
        model=GNMT(vocabulary, config.width),
        arithmetic=Arithmetic.HALF_MODEL if precision == "fp16" else Arithmetic.FP32,
        make_batches=functools.partial(make_batches, config.buckets, vocabulary),
        make_optimiser=torch.optim.Adam,
        load=load,
        learning_rate=learning_rate,
        clip_gradients=functools.partial(nn.utils.clip_grad_norm_, max_norm=5.0),
        loss_scale=8192.0,
        warm_up_steps=len(config.buckets),
        min_timed_steps=2 * len(schedule(config.buckets)),
    )
