"""Takes LoRA steps with mlx-lm's own trainer on a tiny Llama with random weights. Nothing is downloaded."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

from . import Measurements, NotApplicableError, Request

STEPS = 10
TOKENS = list(range(3, 11))
SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


class Losses:
    def __init__(self) -> None:
        self.values: list[float] = []

    def on_train_loss_report(self, report: dict[str, Any]) -> None:
        self.values.append(report["train_loss"])


def measure(request: Request) -> Measurements:
    # Where the profile has it, a failure to import is a failure.
    if "mlx-lm" not in request.libraries and importlib.util.find_spec("mlx_lm") is None:
        raise NotApplicableError("mlx-lm is not installed")
    mx = importlib.import_module("mlx.core")
    optimisers = importlib.import_module("mlx.optimizers")
    trees = importlib.import_module("mlx.utils")
    llama = importlib.import_module("mlx_lm.models.llama")
    trainer = importlib.import_module("mlx_lm.tuner.trainer")
    tuning = importlib.import_module("mlx_lm.tuner.utils")
    mx.random.seed(0)
    model = llama.Model(llama.ModelArgs(model_type="llama", rms_norm_eps=1e-5, vocab_size=TOKENS[-1] + 1, **SHAPE))
    model.freeze()
    tuning.linear_to_lora_layers(model, SHAPE["num_hidden_layers"], {"rank": 4, "scale": 2.0, "dropout": 0.0})

    def weights() -> dict[str, Any]:
        return {name: weight.tolist() for name, weight in trees.tree_flatten(model.parameters())}

    before = weights()
    losses = Losses()
    arguments = trainer.TrainingArgs(batch_size=4, iters=STEPS, steps_per_report=1)
    trainer.train(model, optimisers.Adam(1e-2), [(TOKENS, 0)] * 4, args=arguments, training_callback=losses)
    changed = {name for name, weight in weights().items() if weight != before[name]}
    adapters = {name for name in before if "lora_" in name}
    device = "cpu"
    if mx.default_device().type == mx.gpu:
        device = "mps" if mx.metal.is_available() else "cuda"
    return {
        "device": device,
        "mlx": mx.__version__,
        "adapters": len(adapters),
        "adapters_changed": len(changed & adapters),
        "base_weights_changed": len(changed - adapters),
        "losses": losses.values,
    }
