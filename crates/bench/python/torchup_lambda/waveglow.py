"""WaveGlow, which makes audio from a mel spectrogram. The throughput is in audio samples.

It is trained the other way round: a chain of invertible steps, called flows, learns to turn audio into noise.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from . import Arithmetic, Batch, Workload

# This many neighbouring samples become the channels of one position.
GROUP = 8

Gate = Callable[[torch.Tensor, torch.Tensor, int], torch.Tensor]


@dataclass(frozen=True)
class Config:
    samples: int = 8000
    mel_bands: int = 80
    samples_per_frame: int = 256
    # Each flow works on this many channels. The channels that a flow leaves out go straight to the output.
    flow_channels: tuple[int, ...] = (8, 8, 8, 8, 6, 6, 6, 6, 4, 4, 4, 4)
    width: int = 512
    layers: int = 8


TINY = Config(samples=256, mel_bands=4, samples_per_frame=16, flow_channels=(8, 6, 4), width=8, layers=2)


def gate(from_audio: torch.Tensor, from_mel: torch.Tensor, width: int) -> torch.Tensor:
    # The halves are sliced, as Lambda's are. With `chunk`, TorchScript could fuse more than it does for them.
    total = from_audio + from_mel
    return total[:, :width].tanh() * total[:, width:].sigmoid()


def scripted_gate(device: torch.device) -> Gate:
    """Returns the gate in TorchScript, which fuses some of its kernels. TorchScript cannot fuse for Apple's GPUs."""
    if device.type == "mps":
        return gate
    scripted: Gate = torch.jit.script(gate)
    return scripted


class CouplingNetwork(nn.Module):
    """Predicts a shift and a log-scale for one half of the channels, from the other half and the spectrogram."""

    def __init__(self, config: Config, half_channels: int) -> None:
        super().__init__()
        width = config.width
        self.width = width
        self.opening = weight_norm(nn.Conv1d(half_channels, width, 1))
        self.dilated_convs = nn.ModuleList()
        self.mel_convs = nn.ModuleList()
        self.output_convs = nn.ModuleList()
        for layer in range(config.layers):
            dilation = 2**layer
            self.dilated_convs.append(weight_norm(nn.Conv1d(width, 2 * width, 3, dilation=dilation, padding=dilation)))
            self.mel_convs.append(weight_norm(nn.Conv1d(config.mel_bands * GROUP, 2 * width, 1)))
            # A layer puts out a residual for the next layer and a skip for the result. The last has only the skip.
            outputs = width if layer == config.layers - 1 else 2 * width
            self.output_convs.append(weight_norm(nn.Conv1d(width, outputs, 1)))
        # Starting at zero makes a new coupling leave the audio as it is.
        self.closing = nn.Conv1d(width, 2 * half_channels, 1)
        for weight in self.closing.parameters():
            nn.init.zeros_(weight)
        self.gate = scripted_gate(self.closing.weight.device)

    def forward(self, audio: torch.Tensor, mel: torch.Tensor) -> torch.Tensor:
        states = self.opening(audio)
        skips = None
        for dilated_conv, mel_conv, output_conv in zip(self.dilated_convs, self.mel_convs, self.output_convs):
            output = output_conv(self.gate(dilated_conv(states), mel_conv(mel), self.width))
            if output.shape[1] == self.width:
                skip = output
            else:
                states = states + output[:, : self.width]
                skip = output[:, self.width :]
            skips = skip if skips is None else skips + skip
        result: torch.Tensor = self.closing(skips)
        return result


def random_rotation(size: int) -> torch.Tensor:
    """Returns an orthogonal matrix whose determinant is 1 and not -1, so that it has a logarithm."""
    # Not every device can factorise a matrix, so this is done on the CPU and then copied to the model's device.
    rotation = nn.init.orthogonal_(torch.empty(size, size, device="cpu"))
    rotation[0] *= torch.det(rotation).sign()
    return torch.empty(size, size).copy_(rotation)


class Flow(nn.Module):
    def __init__(self, config: Config, channels: int) -> None:
        super().__init__()
        self.half_channels = channels // 2
        self.mixing = nn.Parameter(random_rotation(channels))
        self.coupling = CouplingNetwork(config, self.half_channels)

    def forward(self, audio: torch.Tensor, mel: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the transformed audio, and the log-determinant of the transformation."""
        batch_size, _, positions = audio.shape
        # Older releases of torch have no determinant on Apple's GPUs.
        matrix = self.mixing.cpu() if self.mixing.is_mps else self.mixing
        mixing_log_determinant = batch_size * positions * torch.logdet(matrix).to(audio.device)

        kept, changed = functional.conv1d(audio, self.mixing[:, :, None]).split(self.half_channels, dim=1)
        shift, log_scale = self.coupling(kept, mel).split(self.half_channels, dim=1)
        audio = torch.cat([kept, changed * log_scale.exp() + shift], dim=1)
        return audio, mixing_log_determinant + log_scale.sum()


class WaveGlow(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.flow_channels = config.flow_channels
        stride = config.samples_per_frame
        self.upsampler = nn.ConvTranspose1d(config.mel_bands, config.mel_bands, 4 * stride, stride)
        self.flows = nn.ModuleList(Flow(config, channels) for channels in config.flow_channels)

    def forward(self, mel: torch.Tensor, audio: torch.Tensor) -> torch.Tensor:
        """Returns the negative log-likelihood of one sample, on average and without its constant."""
        batch_size, samples = audio.shape
        positions = samples // GROUP
        mel = self.upsampler(mel)[:, :, :samples].unflatten(2, (positions, GROUP))
        # This is [batch, band * group, position], but with the channels adjacent in memory, as Lambda's is. Every
        # convolution that reads it has to copy it first.
        mel = mel.transpose(1, 2).reshape(batch_size, positions, -1).transpose(1, 2)
        audio = audio.view(batch_size, positions, GROUP).transpose(1, 2)

        noise = []
        log_determinants = []
        for flow, channels in zip(self.flows, self.flow_channels):
            if audio.shape[1] > channels:
                noise.append(audio[:, :-channels])
                audio = audio[:, -channels:]
            audio, log_determinant = flow(audio, mel)
            log_determinants.append(log_determinant)
        noise.append(audio)

        total_loss = torch.cat(noise, dim=1).square().sum() / 2 - torch.stack(log_determinants).sum()
        return total_loss / (batch_size * samples)


def make_batches(config: Config, batch_size: int, device: torch.device) -> list[Batch]:
    frames = config.samples // config.samples_per_frame + 1
    # These have about the range of real speech and of its spectrogram, which holds logarithms.
    mel = torch.normal(-5.0, 2.0, (batch_size, config.mel_bands, frames))
    audio = torch.normal(0.0, 0.1, (batch_size, config.samples))
    return [Batch([mel, audio], items=batch_size * config.samples)]


def build(precision: str, tiny: bool) -> Workload:
    config = TINY if tiny else Config()
    return Workload(
        model=WaveGlow(config),
        # Lambda's fp16 runs ask for mixed precision with a flag that their script ignores, so they are fp32 too.
        arithmetic=Arithmetic.FP32,
        make_batches=functools.partial(make_batches, config),
        make_optimiser=torch.optim.Adam,
        clip_gradients=functools.partial(nn.utils.clip_grad_norm_, max_norm=65504.0),
        cudnn_autotuning=True,
    )
