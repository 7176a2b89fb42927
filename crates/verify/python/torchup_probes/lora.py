"""Takes a few LoRA steps on the real model that the user has named, which is downloaded if need be."""

from __future__ import annotations

import importlib
import importlib.util
import os
import resource
import sys
import traceback
from typing import Any

import torch

from . import Measurements, NotApplicableError, Request
from .common import devices, dtype_name, has_native_bf16, is_before
from .resources import cap_memory, is_out_of_memory

STEPS = 5
LEARNING_RATE = 5e-4
CONVERSATION = [
    {"role": "user", "content": "Which way does the ferry go on odd days?"},
    {"role": "assistant", "content": "On odd days it leaves the north pier at seven and circles the lighthouse."},
]


def load(name: str, dtype: torch.dtype, room_bytes: int) -> tuple[Any, Any]:
    """Returns the model and its tokenizer. No code from the model's repository is run."""
    if name.startswith((".", "/", "~")) and not os.path.isdir(name):
        raise FileNotFoundError("there is no such folder")
    transformers = importlib.import_module("transformers")
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    # A model without weights tells its size, so one that cannot fit is refused before its download.
    with torch.device("meta"):
        outline = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    needed_bytes = outline.num_parameters() * torch.finfo(dtype).bits // 8
    if needed_bytes > room_bytes:
        raise MemoryError(f"its weights need {needed_bytes >> 20} MiB, and {room_bytes >> 20} MiB can be spared")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    precision = {"torch_dtype" if is_before(transformers.__version__, 4, 56) else "dtype": dtype}
    return transformers.AutoModelForCausalLM.from_pretrained(name, trust_remote_code=False, **precision), tokenizer


def tokenize(tokenizer: Any) -> torch.Tensor:
    if getattr(tokenizer, "chat_template", None):
        text = tokenizer.apply_chat_template(CONVERSATION, tokenize=False)
    else:
        text = "\n".join(message["content"] for message in CONVERSATION)
    return torch.tensor([tokenizer(text)["input_ids"]])


def fingerprints(model: Any) -> dict[str, int]:
    """Returns the sum of each weight's bits. A copy of the weights would double the memory."""
    sums = {}
    for name, weight in model.named_parameters():
        bits = weight.detach().flatten().view(torch.int16)
        sums[name] = sum(int(part.sum()) for part in bits.split(1 << 20))
    return sums


def peak_memory_bytes(request: Request) -> int:
    if request.on_cuda:
        return torch.cuda.max_memory_allocated()
    if request.on_gpu:
        # Metal keeps no peak, but torch holds on to all that it has been given.
        return torch.mps.driver_allocated_memory()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def train(request: Request, base: Any, tokens: torch.Tensor) -> Measurements:
    peft = importlib.import_module("peft")
    device = devices(request)[0]
    parameters = base.num_parameters()
    config = peft.LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM")
    # Without dropout, every step sees the same network, and the loss must fall.
    model = peft.get_peft_model(base.to(device), config).eval()
    before = fingerprints(model)
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], LEARNING_RATE)
    tokens = tokens.to(device)
    losses = []
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    changed = {name for name, fingerprint in fingerprints(model).items() if fingerprint != before[name]}
    frozen = {name for name in before if "lora_" not in name}
    # A vision tower, or an expert that no token has gone to, gets no gradient from this text.
    adapters = {name for name, weight in model.named_parameters() if weight.grad is not None and weight.grad.any()}
    return {
        "device": loss.device.type,
        "parameters": parameters,
        "tokens": tokens.numel(),
        "adapters": len(adapters),
        "adapters_changed": len(changed & adapters),
        "base_weights_changed": len(changed & frozen),
        "losses": losses,
        "peak_memory_bytes": peak_memory_bytes(request),
    }


def measure(request: Request) -> Measurements:
    name = request.options["model"]
    if name is None:
        raise NotApplicableError("needs a model: name one with --model")
    missing = [library for library in ("transformers", "peft") if importlib.util.find_spec(library) is None]
    if missing:
        return {"model": name, "missing": missing}
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # A cache that the user has named by a relative path is relative to their folder.
    os.chdir(request.working_folder)
    dtype = torch.bfloat16 if has_native_bf16(request) else torch.float32
    try:
        model, tokenizer = load(name, dtype, cap_memory(request, devices(request)[0], lift=True))
    except (OSError, ValueError, MemoryError) as error:
        traceback.print_exc()
        return {"model": name, "refusal": str(error).strip().partition("\n")[0]}
    try:
        return {"model": name, "dtype": dtype_name(dtype), **train(request, model, tokenize(tokenizer))}
    except RuntimeError as error:
        # A real model cannot be made smaller, as the other probes' work is.
        if not is_out_of_memory(error):
            raise
        return {"model": name, "refusal": "it runs out of memory"}
