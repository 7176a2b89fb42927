"""Takes LoRA steps with TRL and PEFT on a tiny Llama with random weights. Nothing is downloaded."""

import importlib.util
import os
from importlib import metadata
from typing import Any

import torch

from . import Measurements, NotApplicableError, Request
from .common import has_native_bf16, is_before, torch_is_before

STEPS = 10
WORDS = ["<pad>", "<unk>", "<end>", "one", "two", "three", "four", "five", "six", "seven", "eight"]
# These releases brought `processing_class` and "all-linear".
OLDEST = {"trl": (0, 12), "peft": (0, 8)}


def trainer_for(request: Request) -> Any:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HOME=os.path.abspath("hf"))
    datasets = importlib.import_module("datasets")
    peft = importlib.import_module("peft")
    tokenizers = importlib.import_module("tokenizers")
    transformers = importlib.import_module("transformers")
    trl = importlib.import_module("trl")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, unk_token="<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", unk_token="<unk>", eos_token="<end>"
    )
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    arguments = trl.SFTConfig(
        output_dir="finetune",
        max_steps=STEPS,
        per_device_train_batch_size=4,
        learning_rate=1e-2,
        logging_steps=1,
        # Otherwise a NaN loss is logged as the mean of the earlier ones.
        logging_nan_inf_filter=False,
        # TRL's default is bf16, which it refuses where that is not native.
        bf16=has_native_bf16(request),
        use_cpu=not request.on_gpu,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    # With several GPUs, Trainer would wrap the model in DataParallel.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return trl.SFTTrainer(
        model=transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(WORDS), **shape)),
        args=arguments,
        train_dataset=datasets.Dataset.from_dict({"text": [" ".join(WORDS[3:])] * 4}),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM"),
    )


def require_recent_libraries() -> None:
    """A project on an old torch may rightly have libraries of the same age, which take other arguments."""
    for library, (major, minor) in OLDEST.items():
        version = metadata.version(library)
        if is_before(version, major, minor):
            raise NotApplicableError(f"needs {library} {major}.{minor} or later, and this is {version}")


def measure(request: Request) -> Measurements:
    # Where the profile has them, a failure to import is a failure.
    for library in ("trl", "peft"):
        if library not in request.libraries and importlib.util.find_spec(library) is None:
            raise NotApplicableError(f"{library} is not installed")
    if torch_is_before(2, 8):
        require_recent_libraries()
    trainer = trainer_for(request)
    before = {name: weight.detach().cpu().clone() for name, weight in trainer.model.named_parameters()}
    trainer.train()
    after = dict(trainer.model.named_parameters())
    changed = {name for name, weight in after.items() if not torch.equal(weight.detach().cpu(), before[name])}
    adapters = {name for name in after if "lora_" in name}
    return {
        "device": next(iter(after.values())).device.type,
        "adapters": len(adapters),
        "adapters_changed": len(changed & adapters),
        "base_weights_changed": len(changed - adapters),
        "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
    }
