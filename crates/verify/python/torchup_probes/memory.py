"""Fills each device's free memory with patterns, and reads them back."""

from __future__ import annotations

import torch

from . import Measurements, Request
from .common import devices, has_own_memory, identify
from .patterns import WORD_BYTES, address_pattern
from .resources import cap_memory, is_out_of_memory

# Between them, these set each bit to 0 and to 1, both beside equal neighbours and beside opposite ones.
FIXED_PATTERNS = {"00": 0, "AA": ~0x5555555555555555, "55": 0x5555555555555555, "FF": -1}
PATTERNS = [*FIXED_PATTERNS, "address", "inverted address"]
# The rest holds the expected block, and leaves a desktop or a neighbour some room.
SHARE_OF_FREE = 0.95
MIN_BLOCKS = 128
# torch packs smaller blocks into segments of 20 MiB, and the rest of each segment would go untested.
MIN_BLOCK_BYTES = 12 << 20
MIN_MARGIN_BYTES = 4 * MIN_BLOCK_BYTES
MAX_BLOCK_BYTES = 256 << 20
# torch rounds its allocations up to this.
GRAIN_BYTES = 2 << 20
CPU_BYTES = 256 << 20


def expected_block(pattern: str, number: int, words: int, device: torch.device) -> torch.Tensor:
    if pattern in FIXED_PATTERNS:
        return torch.full((words,), FIXED_PATTERNS[pattern], dtype=torch.int64, device=device)
    block = address_pattern(number * words, words, device)
    return block if pattern == "address" else block.bitwise_not_()


def find_wrong_words(pattern: str, blocks: list[torch.Tensor]) -> Measurements | None:
    # Everything is written before anything is read, so that no cache can answer in place of the memory.
    for number, block in enumerate(blocks):
        block.copy_(expected_block(pattern, number, len(block), block.device))
    for number, block in enumerate(blocks):
        expected = expected_block(pattern, number, len(block), block.device)
        if not torch.equal(block, expected):
            flipped = block.cpu() ^ expected.cpu()
            places = flipped.nonzero().flatten().tolist()
            # A second read can come out right, and the memory has failed all the same.
            first = places[0] if places else 0
            return {
                "pattern": pattern,
                "words": max(len(places), 1),
                "offset": (number * len(block) + first) * WORD_BYTES,
                "bits": f"{int(flipped[first]) % (1 << 64):#018x}",
            }
        del expected
    return None


def allocate(total_bytes: int, device: torch.device) -> list[torch.Tensor]:
    grains = total_bytes // MIN_BLOCKS // GRAIN_BYTES
    block_bytes = min(max(grains * GRAIN_BYTES, MIN_BLOCK_BYTES), MAX_BLOCK_BYTES)
    blocks = []
    for _ in range(total_bytes // block_bytes):
        try:
            blocks.append(torch.empty(block_bytes // WORD_BYTES, dtype=torch.int64, device=device))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            # Someone else has taken memory meanwhile. The comparisons need the room of a few blocks.
            return blocks[:-3]
    return blocks


def measure_device(request: Request, device: torch.device) -> Measurements:
    # CUDA loads each kernel at its first use, for which there would be no room later.
    for pattern in PATTERNS:
        find_wrong_words(pattern, allocate(MIN_BLOCK_BYTES, device))
    safe_bytes = cap_memory(request, device, lift=True)
    if has_own_memory(device):
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1.0, device)
        free_bytes, _ = torch.cuda.mem_get_info(device)
        wanted_bytes = min(int(free_bytes * SHARE_OF_FREE), free_bytes - MIN_MARGIN_BYTES)
    else:
        free_bytes = request.host_memory_bytes or safe_bytes
        wanted_bytes = int(safe_bytes * SHARE_OF_FREE) if request.on_gpu else min(safe_bytes, CPU_BYTES)

    blocks = allocate(wanted_bytes, device)
    fault = None
    for pattern in PATTERNS:
        fault = fault or find_wrong_words(pattern, blocks)
    return {
        **identify(device),
        "is_unified": not has_own_memory(device),
        "free_bytes": free_bytes,
        "tested_bytes": sum(len(block) for block in blocks) * WORD_BYTES,
        "fault": fault,
    }


def measure(request: Request) -> Measurements:
    rows = []
    for device in devices(request):
        rows.append(measure_device(request, device))
        torch.cuda.empty_cache()
    return {"patterns": len(PATTERNS), "devices": rows}
