"""Tacotron 2, which turns text into a mel spectrogram. The throughput is in frames, without the padding.

The decoder is a Python loop over the frames, so the speed depends as much on the processor as on the GPU.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from . import Arithmetic, Batch, Workload

SYMBOLS = 148
CONV_KERNEL = 5
LOCATION_KERNEL = 31
DROPOUT = 0.5
CELL_DROPOUT = 0.1


@dataclass(frozen=True)
class Lengths:
    shortest: int
    mean: int
    longest: int

    def spread(self, count: int) -> torch.Tensor:
        """Returns this many lengths, from the longest to the shortest. They are not random, so that runs agree."""
        # The mean of x ** power between 0 and 1 is 1 / (1 + power), which gives the power for the wanted mean.
        power = (self.longest - self.mean) / (self.mean - self.shortest)
        fractions = torch.linspace(1, 0, count).pow(power)
        return (self.shortest + (self.longest - self.shortest) * fractions).round().long()


@dataclass(frozen=True)
class Config:
    mel_bands: int = 80
    # This is the width of the embedding, the encoder and the postnet.
    width: int = 512
    prenet_width: int = 256
    cell_width: int = 1024
    attention_width: int = 128
    location_filters: int = 32
    # These describe the clips of LJSpeech on which Lambda trains.
    characters: Lengths = Lengths(shortest=15, mean=100, longest=175)
    frames: Lengths = Lengths(shortest=96, mean=564, longest=870)


TINY = Config(
    mel_bands=8,
    width=16,
    prenet_width=8,
    cell_width=16,
    attention_width=8,
    location_filters=4,
    characters=Lengths(shortest=3, mean=6, longest=8),
    frames=Lengths(shortest=4, mean=9, longest=12),
)


def conv_block(inputs: int, outputs: int, activation: nn.Module) -> nn.Sequential:
    conv = nn.Conv1d(inputs, outputs, CONV_KERNEL, padding=CONV_KERNEL // 2)
    return nn.Sequential(conv, nn.BatchNorm1d(outputs), activation, nn.Dropout(DROPOUT))


class Encoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(SYMBOLS, width)
        self.convs = nn.Sequential(*[conv_block(width, width, nn.ReLU()) for _ in range(3)])
        self.lstm = nn.LSTM(width, width // 2, batch_first=True, bidirectional=True)

    def forward(self, text: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """Returns the encoded text as [batch, character, width]."""
        features = self.convs(self.embedding(text).transpose(1, 2)).transpose(1, 2)
        packed = pack_padded_sequence(features, lengths.cpu(), batch_first=True)
        encoded, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return encoded


class LocationAttention(nn.Module):
    """Additive attention that also sees where it has looked before, which helps it to move along the text."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.query = nn.Linear(config.cell_width, config.attention_width, bias=False)
        self.location_conv = nn.Conv1d(
            2, config.location_filters, LOCATION_KERNEL, padding=LOCATION_KERNEL // 2, bias=False
        )
        self.location = nn.Linear(config.location_filters, config.attention_width, bias=False)
        self.score = nn.Linear(config.attention_width, 1, bias=False)

    def forward(
        self, state: torch.Tensor, keys: torch.Tensor, history: torch.Tensor, is_padding: torch.Tensor
    ) -> torch.Tensor:
        """Returns a weight for each character. `history` holds the last weights and the sum of all so far."""
        query = self.query(state.unsqueeze(1))
        location = self.location(self.location_conv(history).transpose(1, 2))
        scores: torch.Tensor = self.score(torch.tanh(query + location + keys)).squeeze(2)
        return scores.masked_fill(is_padding, -math.inf).softmax(dim=1)


class Decoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.prenet = nn.Sequential(
            nn.Linear(config.mel_bands, config.prenet_width, bias=False),
            nn.ReLU(),
            nn.Dropout(DROPOUT),
            nn.Linear(config.prenet_width, config.prenet_width, bias=False),
            nn.ReLU(),
            nn.Dropout(DROPOUT),
        )
        self.key = nn.Linear(config.width, config.attention_width, bias=False)
        self.query_cell = nn.LSTMCell(config.prenet_width + config.width, config.cell_width)
        self.attention = LocationAttention(config)
        self.output_cell = nn.LSTMCell(config.cell_width + config.width, config.cell_width)
        self.frame_head = nn.Linear(config.cell_width + config.width, config.mel_bands)
        self.stop_head = nn.Linear(config.cell_width + config.width, 1)

    def advance(
        self, cell: nn.LSTMCell, inputs: list[torch.Tensor], state: tuple[torch.Tensor, torch.Tensor] | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns an LSTM cell's next output and memory. A state of None stands for zeros."""
        output, memory = cell(torch.cat(inputs, dim=1), state)
        return functional.dropout(output, CELL_DROPOUT, self.training), memory

    def forward(
        self, encoded: torch.Tensor, text_lengths: torch.Tensor, true_mel: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the spectrogram as [batch, band, frame], and for each frame the logit that speech has stopped."""
        batch_size, characters, width = encoded.shape
        is_padding = torch.arange(characters, device=encoded.device) >= text_lengths[:, None]
        keys = self.key(encoded)
        # Each frame is predicted from the true frame before it, and the first from zeros.
        true_frames = true_mel.permute(2, 0, 1)
        previous_frames = self.prenet(torch.cat([torch.zeros_like(true_frames[:1]), true_frames[:-1]]))

        query_state = None
        output_state = None
        context = encoded.new_zeros(batch_size, width)
        weights = encoded.new_zeros(batch_size, characters)
        summed_weights = encoded.new_zeros(batch_size, characters)
        frames = []
        stop_logits = []
        # Lambda's decoder indexes the frames too. Unlike iterating over them, that gives each one a gradient as large
        # as the whole tensor, which is a considerable part of the backward pass.
        for index in range(len(previous_frames)):
            query_state = self.advance(self.query_cell, [previous_frames[index], context], query_state)
            history = torch.stack([weights, summed_weights], dim=1)
            weights = self.attention(query_state[0], keys, history, is_padding)
            context = torch.bmm(weights.unsqueeze(1), encoded).squeeze(1)
            summed_weights = summed_weights + weights

            output_state = self.advance(self.output_cell, [query_state[0], context], output_state)
            features = torch.cat([output_state[0], context], dim=1)
            frames.append(self.frame_head(features))
            stop_logits.append(self.stop_head(features).squeeze(1))
        return torch.stack(frames, dim=1).transpose(1, 2), torch.stack(stop_logits, dim=1)


class Tacotron2(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.encoder = Encoder(config.width)
        self.decoder = Decoder(config)
        # The postnet sees the whole spectrogram, and predicts a correction to it.
        self.postnet = nn.Sequential(
            conv_block(config.mel_bands, config.width, nn.Tanh()),
            *[conv_block(config.width, config.width, nn.Tanh()) for _ in range(3)],
            conv_block(config.width, config.mel_bands, nn.Identity()),
        )

    def forward(
        self, text: torch.Tensor, text_lengths: torch.Tensor, true_mel: torch.Tensor, has_stopped: torch.Tensor
    ) -> torch.Tensor:
        mel, stop_logits = self.decoder(self.encoder(text, text_lengths), text_lengths, true_mel)
        corrected_mel = mel + self.postnet(mel)
        mel_loss = functional.mse_loss(mel, true_mel) + functional.mse_loss(corrected_mel, true_mel)
        return mel_loss + functional.binary_cross_entropy_with_logits(stop_logits, has_stopped)


def make_batches(config: Config, batch_size: int, device: torch.device) -> list[Batch]:
    text_lengths = config.characters.spread(batch_size)
    text = torch.randint(1, SYMBOLS, (batch_size, config.characters.longest))
    text.masked_fill_(torch.arange(config.characters.longest) >= text_lengths[:, None], 0)

    frame_counts = config.frames.spread(batch_size)
    frame_numbers = torch.arange(config.frames.longest)
    # A real spectrogram holds logarithms of small magnitudes.
    mel = torch.normal(-5.0, 2.0, (batch_size, config.mel_bands, config.frames.longest))
    mel.masked_fill_(frame_numbers >= frame_counts[:, None, None], 0)
    has_stopped = (frame_numbers >= frame_counts[:, None] - 1).float()
    return [Batch([text, text_lengths, mel, has_stopped], items=int(frame_counts.sum()))]


def build(precision: str, tiny: bool) -> Workload:
    config = TINY if tiny else Config()
    return Workload(
        model=Tacotron2(config),
        # Lambda's fp16 runs ask for mixed precision with a flag that their script ignores, so they are fp32 too.
        arithmetic=Arithmetic.FP32,
        make_batches=functools.partial(make_batches, config),
        make_optimiser=functools.partial(torch.optim.Adam, weight_decay=1e-6),
        clip_gradients=functools.partial(nn.utils.clip_grad_norm_, max_norm=1.0),
        warm_up_steps=2,
        min_timed_steps=7,
    )
